// A slice of 64 experts' fp32 weights as three bf16 terms in a warpgroup's registers, from which wgmma takes them as A.
// Lane 4 g + q of warp w has the experts 16 w + 2 g and its neighbour: that keeps its loads free of bank conflicts, and
// gives it pairs of logits to store.
#pragma once

#include "kernels/route/mma/slice_rows.cuh"
#include "kernels/route/wgmma/slice_ring.cuh"

namespace routerlab::kernels {

// The ring has stages of Rows rows. It moves fp32 as pairs of 16-bit values, so a stage holds half a slice.
template <int Rows>
class TermRegisters {
 public:
  using Block = uint32_t[4];

  // `address` is that of the warpgroup's rows in the stage.
  __device__ __forceinline__ void load(int stage, uint32_t address) {
    const uint32_t first_row = threadIdx.x % 128 / 4 * 2;
    const uint32_t own =
        address + first_row * box_row_bytes + (threadIdx.x % 4 * 2 * sizeof(float) ^ first_row % 8 * 16);
#pragma unroll
    for (int block = 0; block < stage_blocks; ++block) {
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const int row = word % 2;
        const int bytes = (block * canonical::block_columns + word / 2 * 8) * sizeof(float);
        const uint32_t swizzled = own ^ (bytes % box_row_bytes) ^ (row * 16);
        pairs_[stage * stage_blocks + block][word] =
            ptx::load_shared_pair(swizzled + row * box_row_bytes + bytes / box_row_bytes * RingPlace<Rows>::box_bytes);
      }
    }
  }

  __device__ __forceinline__ void split(int block) {
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const uint2 pair = pairs_[block][word];
#pragma unroll
      for (int term = 0; term < canonical::weight_terms; ++term)
        terms_[term][block][word] = ptx::computed_now(WideSliceRow::term_pair(pair.x, pair.y, term));
    }
  }

  __device__ __forceinline__ const Block& of(int term, int block) const { return terms_[term][block]; }

 private:
  static constexpr int stage_blocks = canonical::slice_blocks / 2;

  uint2 pairs_[canonical::slice_blocks][4];
  Block terms_[canonical::weight_terms][canonical::slice_blocks];
};

}  // namespace routerlab::kernels
