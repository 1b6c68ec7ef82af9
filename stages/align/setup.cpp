#include "stages/align/setup.h"

#include <fmt/format.h>

#include "core/model/options.h"
#include "core/support/names.h"
#include "kernels/align/align_tables.h"
#include "stages/align/info.h"
#include "stages/layout/results.h"

namespace routerlab::align {
namespace {

constexpr int64_t max_pairs = int64_t{1} << 23;
// Each of these multiplies the cases, so a slip such as 16-128 is refused.
constexpr int64_t max_listed = 8;

std::vector<int64_t> short_list(const StageRequest& request, const char* flag, const char* usual, int64_t most) {
  std::vector<int64_t> listed = parse_number_list(request.flag(flag, usual), 1, most, flag);
  if (std::ssize(listed) <= max_listed) return listed;
  throw bad_input("{} lists {} numbers: give at most {}, with commas between them", flag, listed.size(), max_listed);
}

}  // namespace

std::vector<int64_t> chosen_block_sizes(const StageRequest& request) {
  return short_list(request, "--block-size", "16", kernels::max_block_size);
}

AlignSetup::AlignSetup(FixtureSource given, const StageRequest& asked)
    : Setup(std::move(given), asked), routing_(chosen_routing(source, request)) {
  const RouterSpec& spec = source.outline.spec;
  const Parallelism parallelism{.ranks = short_list(request, "--ep", "1", max_ranks),
                                .placements = chosen_placements(request)};
  const std::string usual_type = name_of(spec.hidden == 0 ? spec.input_dtype : DType::fp32);
  plan_ = {.experts = placed_experts(spec),
           .block_sizes = chosen_block_sizes(request),
           .placings = parallelism.placings(placed_experts(spec)),
           .logits_dtype = parse_float_dtype(request.flag("--logits-dtype", usual_type), "--logits-dtype"),
           .verifying = request.verifying,
           .strict = request.strict};
}

int64_t AlignSetup::largest_batch() const {
  const RouterSpec& spec = source.outline.spec;
  return std::min({int64_t{max_batch_size}, max_pairs / spec.rule.top_k, max_fixture_logits / spec.experts});
}

// The engines change kernels at 16, 64 and 1,024 pairs, and ours at 16, 512 and 8,192.
std::vector<int64_t> AlignSetup::usual_batch_sizes() const {
  using Sizes = std::vector<int64_t>;
  if (!request.verifying) return request.quick ? Sizes{1, 16, 128} : Sizes{1, 16, 64, 512, 2048, 8192};
  return request.quick ? Sizes{0, 1, 33, 1001} : Sizes{0, 1, 2, 7, 33, 128, 257, 1001, 4099, 20011};
}

// A longer batch wraps round them.
int64_t AlignSetup::tokens(int64_t /*usual*/) const {
  const int64_t count = std::min(
      {source.outline.tokens, request.tokens.value_or(max_file_tokens), std::max(ordinary_tokens, batch_sizes.back())});
  require_fixture_size(count, source.outline.spec.hidden, source.outline.spec.experts);
  return count;
}

std::shared_ptr<Trial> AlignSetup::trial(const ReadTokens& read, int64_t /*first*/, int64_t count) {
  RoutedTokens routed = route_tokens(read, source.outline.spec, count, recording_in(routing_), 0, {});
  routing_faults_ = settle_routing(routed, source.outline.spec);
  return std::make_shared<AlignTrial>(std::move(routed.ids), plan_, recall_from(read, recording_in(routing_)));
}

Details AlignSetup::run_details() const {
  std::vector<std::string> ranks, placements;
  for (const ExpertPlacement& placed : plan_.placings) {
    add_once(ranks, std::to_string(placed.ranks));
    if (placed.ranks > 1) add_once(placements, name_of(placed.placement));
  }
  return {{"routing", routing_},
          {"block_sizes", fmt::format("{}", fmt::join(plan_.block_sizes, ","))},
          {"ranks", join(ranks, ",")},
          {"placements", join(placements, ",")},
          {"logits_dtype", name_of(plan_.logits_dtype)}};
}

std::optional<TierOutcome> AlignSetup::objection() const {
  if (routing_faults_.empty()) return std::nullopt;
  return TierOutcome{routing_, align_step, Device::recording, true, Verdict::fail, join(routing_faults_, "; ")};
}

}  // namespace routerlab::align
