#include "stages/route/judge/difference.h"

#include <fmt/format.h>

#include "stages/route/outputs.h"
#include "verify/engine/stage_judge.h"

namespace routerlab {

void compare_routes(RowComparer& rows) {
  rows.compare_values("logits", "expert", "the logit");
  if (!rows.both_have("ids")) return;
  const Tensors &a = rows.ours.tensors, &b = rows.theirs.tensors;
  // Slots for shared experts count only where both have them.
  const size_t slots = std::min(a["ids"].columns(), b["ids"].columns());
  const auto ours = a["ids"].row<int32_t>(rows.row).first(slots);
  const auto theirs = b["ids"].row<int32_t>(rows.token).first(slots);
  const bool same_order = std::ranges::equal(ours, theirs);
  if (!same_order) {
    const bool same_set = std::ranges::is_permutation(ours, theirs);
    ++(same_set ? rows.difference.reordered : rows.difference.rerouted);
    rows.note(no_expert, fmt::format(": the ids are [{}] against [{}]", fmt::join(ours, " "), fmt::join(theirs, " ")));
    if (!same_set) return;
  }
  if (!rows.both_have("weights") || (same_order && rows.same_bytes("weights"))) return;
  const std::vector<float> our_weights = a["weights"].floats(rows.row);
  const std::vector<float> their_weights = b["weights"].floats(rows.token);
  for (size_t slot = 0; slot < slots; ++slot) {
    const float theirs_there =
        their_weights[same_order ? slot : std::ranges::find(theirs, ours[slot]) - theirs.begin()];
    if (same_value(our_weights[slot], theirs_there)) continue;
    ++rows.difference.reweighted;
    const std::string place = ours[slot] >= 0 ? fmt::format(", expert {}", ours[slot]) : "";
    return rows.note(ours[slot],
                     fmt::format("{}: the weight is {} against {}", place, our_weights[slot], theirs_there));
  }
}

Difference difference(const Outputs& a, const Outputs& b) {
  return compare_rows(a, b, a.rows(), [&](int64_t token) { return token < b.rows(); }).difference;
}

RowComparison compare_rows(const Outputs& a, const Outputs& b, int64_t tokens,
                           const std::function<bool(int64_t)>& counts) {
  return compare_rows(judge_of("route"), returned_of(a), returned_of(b), tokens, counts);
}

}  // namespace routerlab
