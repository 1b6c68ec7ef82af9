// A ring of stages in shared memory, each a slice of some rows, which one thread fills by TMA and warpgroups drain.
#pragma once

#include "kernels/route/order/canonical_order.h"
#include "kernels/route/wgmma/wgmma_ptx.cuh"

namespace routerlab::kernels {

constexpr int box_columns = 64;  // what the swizzle spans: half a slice
constexpr int box_row_bytes = 2 * box_columns;
constexpr int max_ring_stages = 8;  // so that each has a warp to set it up

struct RingShape {
  int stages;
  // The block whose rank in the cluster differs by this bit needs the same rows, so each copies one box to both.
  int partner_bit;
  bool evicts_first;  // the L2 gives these lines up before others
};

struct RingBarriers {
  uint64_t filled[max_ring_stages];
  uint64_t drained[max_ring_stages];

  __device__ __forceinline__ void init(const RingShape& shape, int stage, int draining_warps) {
    ptx::init_barrier(&filled[stage], 1);
    ptx::init_barrier(&drained[stage], shape.partner_bit != 0 ? 2 * draining_warps : draining_warps);
  }
};

// A place in a ring of stages of Rows rows.
template <int Rows>
class RingPlace {
 public:
  static constexpr int box_bytes = Rows * box_row_bytes;
  static constexpr int stage_bytes = 2 * box_bytes;

 protected:
  // The shuffle stops the assembler from working the address out anew, slowly, at every use.
  __device__ __forceinline__ RingPlace(const RingShape& shape, RingBarriers& barriers)
      : stages_(shape.stages), barriers_(__shfl_sync(ptx::all_lanes, ptx::shared_address(&barriers), 0)) {}

  __device__ __forceinline__ uint32_t filled() const { return barriers_ + 8 * stage_; }
  __device__ __forceinline__ uint32_t drained() const { return filled() + offsetof(RingBarriers, drained); }

  __device__ __forceinline__ void advance() {
    const bool wraps = ++stage_ == stages_;
    stage_ = wraps ? 0 : stage_;
    phase_ ^= wraps;
  }

  const int stages_;
  const uint32_t barriers_;
  int stage_ = 0;
  int phase_ = 0;
};

// Made by a whole warp, and used by one of its lanes.
template <int Rows>
class RingFiller : RingPlace<Rows> {
  using Place = RingPlace<Rows>;

 public:
  __device__ __forceinline__ RingFiller(const RingShape& shape, RingBarriers& barriers, uint32_t address,
                                        const CUtensorMap& map)
      : Place(shape, barriers),
        map_(map),
        address_(address),
        evicts_first_(shape.evicts_first),
        partner_bit_(shape.partner_bit),
        rank_(ptx::cluster_rank()) {}

  __device__ __forceinline__ void fill(int slice, int first_row) {
    ptx::wait_for_phase(Place::drained(), Place::phase_ ^ 1);
    ptx::arrive_expecting(Place::filled(), Place::stage_bytes);
    const uint32_t to = address_ + Place::stage_ * Place::stage_bytes;
    const int column = slice * canonical::slice_columns;
    if (partner_bit_ != 0) {
      const int box = (rank_ & partner_bit_) != 0;
      ptx::copy_box_to_blocks(1 << rank_ | 1 << (rank_ ^ partner_bit_), to + box * Place::box_bytes, map_,
                              column + box * box_columns, first_row, Place::filled(), evicts_first_);
    } else {
      ptx::copy_box(to, map_, column, first_row, Place::filled(), evicts_first_);
      ptx::copy_box(to + Place::box_bytes, map_, column + box_columns, first_row, Place::filled(), evicts_first_);
    }
    Place::advance();
  }

  // A block must not end while its partner can still signal it.
  __device__ __forceinline__ void wait_for_partner() {
#pragma unroll 1
    for (int stage = 0; partner_bit_ != 0 && stage < Place::stages_; ++stage) {
      ptx::wait_for_phase(Place::drained(), Place::phase_ ^ 1);
      Place::advance();
    }
  }

 private:
  const CUtensorMap& map_;
  const uint32_t address_;
  const bool evicts_first_;
  const int partner_bit_, rank_;
};

struct OpenStage {
  uint32_t rows, drained;

  // As wgmma wants it described. Pinned, or every block's description would be worked out ahead of the first wgmma.
  __device__ __forceinline__ uint64_t first_block() const { return ptx::swizzled_rows(ptx::computed_now(rows)); }
};

// Used by every lane of a warp, for the rows from `first_row` on.
template <int Rows>
class RingDrainer : RingPlace<Rows> {
  using Place = RingPlace<Rows>;

 public:
  __device__ __forceinline__ RingDrainer(const RingShape& shape, RingBarriers& barriers, uint32_t address,
                                         int first_row)
      : Place(shape, barriers),
        rows_(__shfl_sync(ptx::all_lanes, (address + first_row * box_row_bytes & described_bits) / 16, 0)),
        signalled_(ptx::computed_now(
            ptx::address_in_block(barriers.drained, ptx::cluster_rank() ^ threadIdx.x % 2 * shape.partner_bit))),
        signals_(threadIdx.x % 32 <= (shape.partner_bit != 0)) {}

  using Place::stage_bytes;

  // Waits for the next stage.
  __device__ __forceinline__ OpenStage open() {
    const OpenStage stage{rows_ + Place::stage_ * (stage_bytes / 16), signalled_ + 8 * Place::stage_};
    ptx::wait_for_phase(Place::filled(), Place::phase_);
    Place::advance();
    return stage;
  }

  // What to add to a stage's first_block() for a later one.
  static __device__ constexpr int offset_of(int index) {
    constexpr int box_blocks = box_columns / canonical::block_columns;
    const int offset = index / box_blocks * Place::box_bytes + index % box_blocks * 2 * canonical::block_columns;
    return offset / 16;
  }

  // For loads by the lanes themselves. A description lacks the upper bits, which name the block within its cluster.
  __device__ __forceinline__ uint32_t address_of(const OpenStage& stage) const {
    return (Place::barriers_ & ~described_bits) + 16 * stage.rows;
  }

  __device__ __forceinline__ void release(const OpenStage& stage) const { ptx::arrive_if(signals_, stage.drained); }

  // Of a stage that the lanes have loaded from. Without the fence, the next copy can overtake loads that are queued.
  __device__ __forceinline__ void release_loaded(const OpenStage& stage) const {
    ptx::fence_copies();
    __syncwarp();
    release(stage);
  }

 private:
  static constexpr uint32_t described_bits = 0x3FFFF;

  const uint32_t rows_, signalled_;
  const bool signals_;
};

}  // namespace routerlab::kernels
