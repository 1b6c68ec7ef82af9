#include "runtime/protocol/layout_requests.h"

#include "core/support/error.h"
#include "core/support/text.h"

namespace routerlab {

const std::vector<RegisteredTier>& registered_layout_tiers() {
  static const std::vector<RegisteredTier> tiers = {
      {gpu_layout_name, TierKind::built_in, "our CUDA kernels for layout, dispatch and combine", ""},
      {cpu_layout_name, TierKind::built_in, "the same bits on the CPU", ""},
      {"torch-layout", TierKind::peer, "the five tables of matmul_ogs, in torch", ""},
      {"torch-sort", TierKind::peer, "only torch's stable argsort, scatter_add_ and cumsum; it takes no -1", ""}};
  return tiers;
}

TierChoice parse_layout_tier(std::string_view name) {
  const size_t question = std::min(name.find('?'), name.size());
  std::vector<std::string> names;
  for (const RegisteredTier& tier : registered_layout_tiers()) {
    if (tier.name == lower_case(name.substr(0, question)))
      return {tier.kind, tier.name, std::string(name.substr(std::min(question + 1, name.size())))};
    names.push_back(tier.name);
  }
  if (name.ends_with(".py")) throw bad_input("name the function in {0} too, as in {0}:layout", name);
  TierName parsed;
  try {
    parsed = parse_tier_name(name);
  } catch (const Error&) {
    parsed = {};  // its message would list the routers' tiers
  }
  if (parsed.first.size() == 1 && parsed.gate.empty()) {
    const TierChoice& choice = parsed.first.front();
    const bool own = choice.kind == TierKind::library || choice.kind == TierKind::python;
    if (own && choice == TierChoice{choice.kind, choice.target, choice.parameters}) return choice;
  }
  throw bad_input("there is no layout tier '{}'. With --ep, use FILE.so, FILE.py:FUNC, all, peers or one of: {}", name,
                  join(names, ", "));
}

}  // namespace routerlab
