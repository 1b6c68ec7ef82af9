// mma with all of H in one block, which saves the exchange between blocks. That pays for the first few tokens, with
// tiles so small that there are as many as multiprocessors. Each warp takes slices of H, and weights go to registers
// before the PDL wait.
//
// Such a tile is smaller than the instruction's 16 x 8. So Fold slices share one instruction: row r and column c work
// on slice r % Fold and c % Fold, and only the sums where those agree are kept.
#pragma once

#include "kernels/route/logit_writer.cuh"
#include "kernels/route/mma/slice_rows.cuh"

namespace routerlab::kernels {

template <int Fold, int ExpertFragments, int TokenFragments>
struct WholeTile {
  static constexpr int fold = Fold;
  static constexpr int weight_rows = 2 * ExpertFragments;  // that one lane loads
  static constexpr int token_rows = TokenFragments;
  static constexpr int row_step = 8 / Fold;  // between the rows of one lane
  static constexpr int experts = weight_rows * row_step;
  static constexpr int tokens = token_rows * row_step;
  static constexpr int logits = experts * tokens;
  static constexpr int max_warps = weight_rows + token_rows <= 4 ? 16 : 8;  // each row costs 16 registers
};

// Shared memory holds, for each logit and part, the sums of its slices and then zeros up to a multiple of 4.
__host__ __device__ constexpr int part_floats(int slices_per_part) { return (slices_per_part + 3) / 4 * 4; }

// One lane's view of a tile: which rows it loads, and where its sums belong.
template <DType Type, class Tile, bool Aligned>
class WholeLane {
 public:
  // Starts to load the weights.
  __device__ __forceinline__ WholeLane(const Operands& operands, int first_expert, int first_token)
      : operands_(operands) {
    const int row = threadIdx.x % 32 / 4 / Tile::fold;
    slice_ = threadIdx.x / 32 * Tile::fold + threadIdx.x / 4 % Tile::fold;
    live_experts_ = operands.experts - (first_expert + row);
    weight_ = static_cast<const uint16_t*>(operands.weight) + (first_expert + row) * operands.weight_stride + column();
    operands.router_may_change ? prefetch_weights() : load_weights();
    live_tokens_ = operands.tokens - (first_token + row);
    hidden_ = ptx::computed_now(operands.hidden + (first_token + row) * operands.hidden_stride + column());
    find_place();
  }

  // Before anything else of the router is read.
  __device__ __forceinline__ void settle_router() {
    if (!operands_.router_may_change) return;
    ptx::wait_then_launch_dependents();
    load_weights();
  }

  // Moves to the warp's next slices, if there are any.
  __device__ __forceinline__ bool advance() {
    const int step = blockDim.x / 32 * Tile::fold;
    slice_ += step;
    if (slice_ / Tile::fold * Tile::fold >= canonical::slices(operands_.columns)) return false;
    weight_ += step * canonical::slice_columns;
    hidden_ += step * canonical::slice_columns;
    load_weights();
    find_place();
    return true;
  }

  template <class Meanwhile>
  __device__ __forceinline__ void multiply(float* slice_sums, Meanwhile meanwhile) {
    SliceRow states[Tile::token_rows];
#pragma unroll
    for (int i = 0; i < Tile::token_rows; ++i) {
      const int step = i * Tile::row_step;
      states[i].template load<false, Aligned>(hidden_ + step * operands_.hidden_stride,
                                              live_columns(step < live_tokens_));
    }
    ptx::keep_order(operands_.columns);
    meanwhile();
    float sums[Tile::weight_rows / 2][Tile::token_rows][4] = {};
    multiply_slice<Type>(weights_, states, sums);
    const int logit_floats = canonical::parts * part_floats(operands_.slices_per_part);
#pragma unroll
    for (int w = 0; w < Tile::weight_rows; w += 2) {
#pragma unroll
      for (int i = 0; i < 4 * Tile::token_rows; ++i) {
        const int token = i / 4 * Tile::row_step + i % 2 / Tile::fold;
        const int expert = (w + i % 4 / 2) * Tile::row_step;
        if (keeps_ >> i % 2 & 1)
          slice_sums[place_ + (token * Tile::experts + expert) * logit_floats] = sums[w / 2][i / 4][i % 4];
      }
    }
  }

 private:
  __device__ __forceinline__ int column() const { return slice_ * canonical::slice_columns + SliceRow::lane_column(); }
  __device__ __forceinline__ int live_columns(bool row_exists) const {
    return row_exists ? operands_.columns - column() : 0;
  }

  __device__ __forceinline__ void prefetch_weights() const {
#pragma unroll
    for (int i = 0; i < Tile::weight_rows; ++i) {
      const int step = i * Tile::row_step;
      if (step < live_experts_)
        prefetch_slice<SliceRow>(weight_ + step * operands_.weight_stride,
                                 operands_.columns - slice_ * canonical::slice_columns);
    }
  }

  __device__ __forceinline__ void load_weights() {
#pragma unroll
    for (int i = 0; i < Tile::weight_rows; ++i) {
      const int step = i * Tile::row_step;
      weights_[i].template load<true, Aligned>(weight_ + step * operands_.weight_stride,
                                               live_columns(step < live_experts_));
    }
  }

  __device__ __forceinline__ void find_place() {
    const uint32_t first_column = threadIdx.x % 4 * 2;  // of the instruction's, of which this lane holds two
    const uint32_t own_fold = threadIdx.x / 4 % Tile::fold;
    const int keeps = (first_column % Tile::fold == own_fold) | ((first_column + 1) % Tile::fold == own_fold) << 1;
    keeps_ = ptx::computed_now(slice_ < canonical::slices(operands_.columns) ? keeps : 0);
    const int logit = first_column / Tile::fold * Tile::experts + threadIdx.x % 32 / 4 / Tile::fold;
    const uint32_t per_part = operands_.slices_per_part;
    place_ =
        ptx::computed_now((logit * canonical::parts + slice_ / per_part) * part_floats(per_part) + slice_ % per_part);
  }

  const Operands& operands_;
  const uint16_t *weight_, *hidden_;
  int slice_, live_experts_, live_tokens_, keeps_, place_;
  SliceRow weights_[Tile::weight_rows];
};

// The grid is (token tiles, expert tiles).
template <DType Type, class Tile, bool Aligned>
__global__ void __launch_bounds__(Tile::max_warps * 32)
    mma_logits_kernel(const __grid_constant__ Operands operands, const __grid_constant__ LogitsOutput output) {
  extern __shared__ float4 slice_sums[];
  const int first_token = blockIdx.x * Tile::tokens;
  const int first_expert = blockIdx.y * Tile::experts;
  WholeLane<Type, Tile, Aligned> lane(operands, first_expert, first_token);
  if (!operands.router_may_change) ptx::launch_dependents();

  const int part_quads = part_floats(operands.slices_per_part) / 4;
#pragma unroll 1
  for (int quad = threadIdx.x; quad < Tile::logits * canonical::parts * part_quads; quad += blockDim.x)
    slice_sums[quad] = {};
  __syncthreads();
  // Eight lanes finish a logit, one for each part.
  const auto writer_of = [&](uint32_t job) {
    const uint32_t logit = job / canonical::parts;
    const int token = first_token + logit / Tile::experts;
    const int expert = first_expert + logit % Tile::experts;
    return LogitWriter(
        output, token, expert,
        job % canonical::parts == 0 && logit < Tile::logits && token < operands.tokens && expert < operands.experts);
  };
  const auto finish = [&](uint32_t job, const LogitWriter& writer) {
    const float4* quads = slice_sums + min(job, Tile::logits * canonical::parts - 1) * part_quads;
    const float4 first = quads[0];
    const float4 second = part_quads > 1 ? quads[1] : float4{};
    const auto plus = [](float sum, float4 four) { return sum + four.x + four.y + four.z + four.w; };
    float sum = plus(plus(0.0F, first), second);
#pragma unroll 1
    for (int quad = 2; quad < part_quads; ++quad) sum = plus(sum, quads[quad]);
    float logit = sum;
#pragma unroll
    for (int part = 1; part < canonical::parts; ++part) logit += __shfl_down_sync(ptx::all_lanes, sum, part);
    writer.write(output, writer.with_bias(logit));
  };
  lane.settle_router();
  LogitWriter writer = writer_of(threadIdx.x);

  ptx::keep_order(operands.tokens);
  ptx::wait_for_producer();
  lane.multiply(reinterpret_cast<float*>(slice_sums), [&] { writer.widen_bias(output); });
  while (lane.advance()) lane.multiply(reinterpret_cast<float*>(slice_sums), [] {});
  __syncthreads();
  finish(threadIdx.x, writer);
#pragma unroll 1
  for (int first = blockDim.x; first < Tile::logits * canonical::parts; first += blockDim.x) {
    writer = writer_of(first + threadIdx.x);
    writer.widen_bias(output);
    finish(first + threadIdx.x, writer);
  }
}

}  // namespace routerlab::kernels
