// Which rank holds which expert (docs/parallelism.md).
#pragma once

#include "core/model/router_spec.h"

namespace routerlab {

constexpr int max_ranks = 1024;

// The values are part of the C interface.
enum class Placement : int32_t { contiguous = 0, round_robin = 1 };

// Under both placements the first E mod R ranks hold one expert more. With more ranks than experts, some hold none.
struct ExpertPlacement {
  int experts = 0;
  int ranks = 1;
  Placement placement = Placement::contiguous;

  ROUTERLAB_HOST_DEVICE bool is_expert(int32_t id) const {
    return static_cast<uint32_t>(id) < static_cast<uint32_t>(experts);
  }
  ROUTERLAB_HOST_DEVICE int count_on(int rank) const { return experts / ranks + (rank < experts % ranks ? 1 : 0); }
  ROUTERLAB_HOST_DEVICE int first_on(int rank) const {
    if (placement == Placement::round_robin) return rank;
    return rank * (experts / ranks) + (rank < experts % ranks ? rank : experts % ranks);
  }
  bool operator==(const ExpertPlacement&) const = default;
};

// One rank's experts: `count` ids, `step` apart. Its divisions are done once, since a kernel asks about many ids.
class RankExperts {
 public:
  ROUTERLAB_HOST_DEVICE RankExperts(const ExpertPlacement& placed, int rank)
      : first_(placed.first_on(rank)),
        step_(placed.placement == Placement::round_robin ? placed.ranks : 1),
        end_(placed.count_on(rank) * step_),
        reciprocal_((1U << reciprocal_bits) / step_ + 1) {}

  // no_expert for another rank's expert, and for an id that is no expert at all.
  ROUTERLAB_HOST_DEVICE int32_t local_id(int32_t id) const {
    const uint32_t distance = static_cast<uint32_t>(id) - first_;
    const uint32_t local = distance * reciprocal_ >> reciprocal_bits;
    return distance < end_ && local * step_ == distance ? static_cast<int32_t>(local) : no_expert;
  }
  ROUTERLAB_HOST_DEVICE bool holds(int32_t id) const { return local_id(id) != no_expert; }
  ROUTERLAB_HOST_DEVICE int32_t global_id(int32_t local) const { return static_cast<int32_t>(first_ + local * step_); }

 private:
  // The quotient is exact for every multiple of step_ below end_, and the product stays within 32 bits.
  static constexpr int reciprocal_bits = 20;
  static_assert(max_experts + max_ranks <= 1 << (31 - reciprocal_bits));

  uint32_t first_, step_, end_, reciprocal_;
};

}  // namespace routerlab
