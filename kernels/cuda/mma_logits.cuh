// At small M a router waits for memory, and one multiprocessor pulls bytes slowly. So the logits are cut into as many
// tiles as there are multiprocessors, each warp takes slices of H, and weights go to registers before the PDL wait.
//
// A tile is often smaller than the instruction's 16 x 8. Then Fold slices share one instruction: row r and column c
// work on slice r % Fold and c % Fold, and only the sums where those agree are kept.
#pragma once

#include "core/router_spec.h"
#include "kernels/common/canonical_order.h"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/ptx.cuh"

namespace routerlab::kernels {

template <int Fold, int ExpertFragments, int TokenFragments>
struct MmaTile {
  static constexpr int fold = Fold;
  static constexpr int weight_rows = 2 * ExpertFragments;  // that one lane loads
  static constexpr int token_rows = TokenFragments;
  static constexpr int row_step = 8 / Fold;  // between the rows of one lane
  static constexpr int experts = weight_rows * row_step;
  static constexpr int tokens = token_rows * row_step;
  static constexpr int logits = experts * tokens;
  // Each row costs 16 registers.
  static constexpr int max_warps = Fold >= 2                       ? 16
                                   : weight_rows + token_rows <= 3 ? 24
                                   : weight_rows + token_rows <= 5 ? 16
                                                                   : 12;
};

struct MmaProblem {
  const uint16_t* hidden;
  const uint16_t* weight;
  const void* bias;
  void* logits;
  int64_t hidden_stride, weight_stride, logits_stride;
  DType bias_dtype, logits_dtype;
  int tokens, experts, columns;
  int slices_per_part;
  int block_parts;  // canonical::parts / split
};

// One row's slice, held by four lanes: 16 bytes each of every 32 columns.
struct SliceRow {
  static constexpr int chunk_columns = 32;
  static constexpr int chunks = canonical::slice_columns / chunk_columns;
  uint4 chunk[chunks];

  // `live_columns` counts from `first`; the rest are zeros.
  template <bool Constant, bool Aligned>
  __device__ __forceinline__ void load(const uint16_t* first, int live_columns) {
#pragma unroll
    for (int i = 0; i < chunks; ++i) {
      const uint16_t* address = first + i * chunk_columns;
      const int live = live_columns - i * chunk_columns;
      if constexpr (Aligned) {
        chunk[i] = Constant ? ptx::load_constant(address, live > 0) : ptx::load_input(address, live > 0);
      } else {
        const auto pair = [&](int at) {
          return (at < live ? address[at] : 0U) | (at + 1 < live ? address[at + 1] : 0U) << 16;
        };
        chunk[i] = {pair(0), pair(2), pair(4), pair(6)};
      }
    }
  }

  // Two lanes loaded each block of 16 columns, but the instruction wants it from all four. After this trade,
  // (x, y) belongs to a chunk's first block and (z, w) to its second.
  __device__ __forceinline__ void spread_blocks(bool holds_second_block) {
#pragma unroll
    for (uint4& c : chunk) {
      const uint32_t a = __shfl_xor_sync(ptx::all_lanes, holds_second_block ? c.x : c.z, 2);
      const uint32_t b = __shfl_xor_sync(ptx::all_lanes, holds_second_block ? c.y : c.w, 2);
      c = holds_second_block ? uint4{a, b, c.z, c.w} : uint4{c.x, c.y, a, b};
    }
  }

  __device__ __forceinline__ uint2 block(int index) const {
    const uint4& c = chunk[index / 2];
    return index % 2 == 0 ? uint2{c.x, c.y} : uint2{c.z, c.w};
  }
};

// One lane's view of a tile: which rows it loads, and where its sums belong.
template <DType Type, class Tile, bool Aligned>
class MmaLane {
 public:
  __device__ MmaLane(const MmaProblem& problem, int first_expert, int first_token, int first_column, int block_slices)
      : problem_(problem),
        quarter_(threadIdx.x % 4),
        fold_(threadIdx.x % 32 / 4 % Tile::fold),
        row_(threadIdx.x % 32 / 4 / Tile::fold),
        expert_(first_expert + row_),
        token_(first_token + row_),
        column_(first_column + fold_ * canonical::slice_columns + quarter_ * 8),
        end_column_(min(problem.columns, first_column + block_slices * canonical::slice_columns)),
        block_slices_(block_slices) {}

  __device__ __forceinline__ void load_weights(int slice) {
    const int column = column_ + slice * canonical::slice_columns;
#pragma unroll
    for (int i = 0; i < Tile::weight_rows; ++i) {
      const int expert = expert_ + i * Tile::row_step;
      weights_[i].template load<true, Aligned>(problem_.weight + expert * problem_.weight_stride + column,
                                               expert < problem_.experts ? end_column_ - column : 0);
    }
  }

  // For slices that have to wait for registers.
  __device__ __forceinline__ void prefetch_weights(int slice) const {
    const int column = column_ + slice * canonical::slice_columns + quarter_ * (SliceRow::chunk_columns - 8);
#pragma unroll
    for (int i = 0; i < Tile::weight_rows; ++i) {
      const int expert = expert_ + i * Tile::row_step;
      if (expert < problem_.experts && column < end_column_) {
        ptx::prefetch_to_l2(problem_.weight + expert * problem_.weight_stride + column);
      }
    }
  }

  // Writes slice_sums[slice][token][expert] for the slices whose weights are loaded.
  __device__ __forceinline__ void multiply(int slice, float* slice_sums) {
    const int column = column_ + slice * canonical::slice_columns;
    SliceRow tokens[Tile::token_rows];
#pragma unroll
    for (int i = 0; i < Tile::token_rows; ++i) {
      const int token = token_ + i * Tile::row_step;
      tokens[i].template load<false, Aligned>(problem_.hidden + token * problem_.hidden_stride + column,
                                              token < problem_.tokens ? end_column_ - column : 0);
    }
#pragma unroll
    for (SliceRow& row : weights_) row.spread_blocks(quarter_ >= 2);
#pragma unroll
    for (int t = 0; t < Tile::token_rows; ++t) {
      tokens[t].spread_blocks(quarter_ >= 2);
#pragma unroll
      for (int w = 0; w < Tile::weight_rows; w += 2) {
        float sums[4] = {};
#pragma unroll
        for (int b = 0; b < canonical::slice_blocks; ++b) {
          ptx::mma_16x8x16<Type>(sums, weights_[w].block(b), weights_[w + 1].block(b), tokens[t].block(b));
        }
        keep(sums, w, t, slice + fold_, slice_sums);
      }
    }
  }

 private:
  __device__ __forceinline__ void keep(const float (&sums)[4], int w, int t, int slice, float* slice_sums) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int instruction_column = 2 * quarter_ + i % 2;
      const int token = t * Tile::row_step + instruction_column / Tile::fold;
      const int expert = (w + i / 2) * Tile::row_step + row_;
      if (instruction_column % Tile::fold == fold_ && slice < block_slices_) {
        slice_sums[slice * Tile::logits + token * Tile::experts + expert] = sums[i];
      }
    }
  }

  const MmaProblem& problem_;
  const int quarter_, fold_, row_, expert_, token_, column_, end_column_, block_slices_;
  SliceRow weights_[Tile::weight_rows];
};

// The grid is (split x token tiles, expert tiles). Shared memory holds a barrier, every slice's sums, and the parts
// of the logits that this block finishes.
template <DType Type, class Tile, bool Split, bool Aligned>
__global__ void __launch_bounds__(Tile::max_warps * 32) mma_logits_kernel(const __grid_constant__ MmaProblem problem) {
  extern __shared__ uint64_t mma_shared[];
  const int split_bits = Split ? 4 - __ffs(problem.block_parts) : 0;
  const int rank = blockIdx.x & ((1 << split_bits) - 1);
  const int first_token = (blockIdx.x >> split_bits) * Tile::tokens;
  const int first_expert = blockIdx.y * Tile::experts;
  const int block_slices = problem.block_parts * problem.slices_per_part;
  const int first_slice = threadIdx.x / 32 * Tile::fold;
  const int slice_step = blockDim.x / 32 * Tile::fold;

  MmaLane<Type, Tile, Aligned> lane(problem, first_expert, first_token, rank * block_slices * canonical::slice_columns,
                                    block_slices);
  lane.load_weights(first_slice);
  ptx::launch_dependents();
  for (int slice = first_slice + slice_step; slice < block_slices; slice += slice_step) lane.prefetch_weights(slice);

  // Blocks of a cluster finish equal runs of the tile's logits. A thread's logits all belong to one expert.
  const int own_logits = Tile::logits >> split_bits;
  const int expert = first_expert + (rank * own_logits + threadIdx.x) % Tile::experts;
  const bool has_bias = problem.bias != nullptr && expert < problem.experts && threadIdx.x < own_logits;
  const uint32_t bias = has_bias ? fetch_element(problem.bias, problem.bias_dtype, expert) : 0;

  uint64_t* parts_arrived = mma_shared;
  float* slice_sums = reinterpret_cast<float*>(mma_shared + 2);
  float* parts = slice_sums + block_slices * Tile::logits;
  if constexpr (Split) {
    if (threadIdx.x == 0) ptx::expect_bytes_once(parts_arrived, canonical::parts * own_logits * sizeof(float));
    ptx::cluster_arrive();
  }

  ptx::wait_for_producer();
  lane.multiply(first_slice, slice_sums);
  for (int slice = first_slice + slice_step; slice < block_slices; slice += slice_step) {
    lane.load_weights(slice);
    lane.multiply(slice, slice_sums);
  }
  __syncthreads();

  const int part_stride = problem.slices_per_part * Tile::logits;
  if constexpr (Split) {
    ptx::cluster_wait();
    for (int job = threadIdx.x; job < problem.block_parts * Tile::logits; job += blockDim.x) {
      const int part = job / Tile::logits;
      const int logit = job % Tile::logits;
      const float* sums = slice_sums + part * part_stride + logit;
      float sum = 0;
      for (int first = 0; first < problem.slices_per_part; first += 8) {
#pragma unroll
        for (int i = 0; i < 8; ++i) sum += first + i < problem.slices_per_part ? sums[(first + i) * Tile::logits] : 0;
      }
      float* place = parts + (rank * problem.block_parts + part) * own_logits + (logit & (own_logits - 1));
      ptx::send_to_block((logit << split_bits) / Tile::logits, place, sum, parts_arrived);
    }
    if (threadIdx.x < own_logits) ptx::wait_for_phase(parts_arrived, 0);
  }

  for (int own = threadIdx.x; own < own_logits; own += blockDim.x) {
    float part_sums[canonical::parts] = {};
    if constexpr (Split) {
#pragma unroll
      for (int part = 0; part < canonical::parts; ++part) part_sums[part] = parts[part * own_logits + own];
    } else {
#pragma unroll 4
      for (int slice = 0; slice < problem.slices_per_part; ++slice) {
#pragma unroll
        for (int part = 0; part < canonical::parts; ++part) {
          part_sums[part] += slice_sums[part * part_stride + slice * Tile::logits + own];
        }
      }
    }
    float logit = 0;
#pragma unroll
    for (const float part_sum : part_sums) logit += part_sum;
    const int token = first_token + (rank * own_logits + own) / Tile::experts;
    if (token < problem.tokens && expert < problem.experts) {
      store_element(problem.logits, problem.logits_dtype, token * problem.logits_stride + expert,
                    logit + widen_element(bias, problem.bias_dtype));
    }
  }
}

}  // namespace routerlab::kernels
