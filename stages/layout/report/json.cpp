#include "reports/files/profile_json.h"
#include "stages/layout/report/report.h"

namespace routerlab {

#define ROUTERLAB_WRITES_JSON(Type, ...)                                     \
  static void to_json(Json& nlohmann_json_j, const Type& nlohmann_json_t) {  \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__)) \
  }

ROUTERLAB_WRITES_JSON(LayoutCheckResult, check, verdict, cases, faults)
ROUTERLAB_WRITES_JSON(LayoutFailure, check, where, message)
ROUTERLAB_WRITES_JSON(LayoutTier, name, device, named, verdict, reason, cases_run, cases_declined, steps, tables,
                      checks, failures, max_share_of_tolerance, round_trip_hash, notes, findings, cause, wrong_sizes)
ROUTERLAB_WRITES_JSON(LayoutTiming, tier, step, method, ranks, placement, batch_size, median_us, lower_quartile_us,
                      upper_quartile_us, rounds_us, baseline, speedup, verdict)
ROUTERLAB_WRITES_JSON(BatchImbalance, batch_size, mean, worst)
ROUTERLAB_WRITES_JSON(RankLoad, ranks, senders, placement, experts, pairs, tokens, dispatch_bytes, combine_bytes,
                      imbalance, by_batch_size)
ROUTERLAB_WRITES_JSON(Load, tokens, expert_pairs, expert_imbalance, by_ranks)
ROUTERLAB_WRITES_JSON(Padding, backend, element_bytes, padded, obstacle)

static void to_json(Json& out, const Parallelism& parallelism) {
  out = {{"ranks", parallelism.ranks},
         {"data_ranks", parallelism.data_ranks},
         {"placements", parallelism.placements},
         {"backend", parallelism.backend},
         {"activation_dtype", parallelism.rows.dtype},
         {"padded_hidden", parallelism.rows.padded}};
}

ROUTERLAB_WRITES_JSON(LayoutRun, fixture, routing, tokens, parallelism, pdl, strict, batch_sizes, exchange_sizes,
                      paddings, routing_faults, tiers, timings, load)

std::string to_json_text(const LayoutResults& results) {
  const Json json = {{"format", "routerlab-layout"},
                     {"format_version", results_format_version},
                     {"command", results.command},
                     {"environment", results.environment},
                     {"runs", results.runs}};
  return json_text(json, 1) + "\n";
}

}  // namespace routerlab
