#include "stages/layout/results.h"

#include "core/results/json.h"

namespace routerlab {

ROUTERLAB_JSON(LayoutTierDetails, steps, tables, max_share_of_tolerance, round_trip_hash, cause, wrong_sizes)
ROUTERLAB_JSON(BatchImbalance, batch_size, mean, worst)
ROUTERLAB_JSON(RankLoad, ranks, senders, placement, experts, pairs, tokens, dispatch_bytes, combine_bytes, imbalance,
               by_batch_size)
ROUTERLAB_JSON(Load, tokens, expert_pairs, expert_imbalance, by_ranks)
ROUTERLAB_JSON(Padding, backend, element_bytes, padded, obstacle)
ROUTERLAB_JSON(Parallelism, ranks, data_ranks, placements, backend, activation_dtype, padded_hidden)
ROUTERLAB_JSON(LayoutRun, routing, tokens, parallelism, pdl, strict, batch_sizes, exchange_sizes, paddings,
               routing_faults, load)

LayoutTierDetails LayoutTierDetails::of(const Details& details) { return unpack<LayoutTierDetails>(details); }
Details LayoutTierDetails::packed() const { return pack(*this); }

LayoutRun LayoutRun::of(const Details& details) { return unpack<LayoutRun>(details); }
Details LayoutRun::packed() const { return pack(*this); }

}  // namespace routerlab
