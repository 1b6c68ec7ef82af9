#include "stages/prologue/setup.h"

#include "core/support/names.h"
#include "stages/align/setup.h"
#include "stages/prologue/info.h"

namespace routerlab::prologue {
namespace {

template <class Value>
Value the_only(const std::vector<Value>& listed, const StageRequest& request, const char* flag) {
  if (listed.size() == 1) return listed.front();
  throw bad_input("{} is '{}': the prologue takes one in each run", flag, request.flag(flag));
}

}  // namespace

PrologueSetup::PrologueSetup(FixtureSource given, StageRequest asked)
    : Setup(std::move(given), std::move(asked)), norm_(source, request.for_part(norm_info())) {
  chosen_routing(source, request);  // which refuses replicas
  source = norm_.source;
  dtypes["logits"] = parse_float_dtype(request.flag("--logits-dtype", "fp32"), "--logits-dtype");
  StageRequest placing = request;
  placing.flags.try_emplace("--placement", "contiguous");
  const ExpertPlacement placed{
      source.outline.spec.experts,
      static_cast<int>(the_only(parse_number_list(request.flag("--ep", "1"), 1, max_ranks, "--ep"), request, "--ep")),
      the_only(chosen_placements(placing), request, "--placement")};
  // The last rank's local ids are least like its global ones. With more ranks than experts, the last that has one.
  const int rank = std::min(placed.ranks, placed.experts) - 1;
  tabling_ = {static_cast<int>(the_only(align::chosen_block_sizes(request), request, "--block-size")),
              align::expert_map_of(placed, rank), request.strict};
  map_text_ =
      placed.ranks == 1 ? "none" : fmt::format("rank {} of {}, {}", rank, placed.ranks, name_of(placed.placement));
}

std::shared_ptr<Trial> PrologueSetup::trial(const ReadTokens& read, int64_t first, int64_t count) {
  return std::make_shared<PrologueTrial>(norm_.trial(read, first, count)->evidence(), tabling_);
}

Details PrologueSetup::run_details() const {
  return norm_.run_details().with({{"logits_dtype", name_of(dtypes.at("logits"))},
                                   {"block_size", int64_t{tabling_.block_size}},
                                   {"expert_map", map_text_}});
}

}  // namespace routerlab::prologue
