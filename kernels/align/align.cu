// Where a barrier or a launch can keep the two apart, the tables are marked as unused while the ids are on their way,
// and then the pairs are written. The kernels are bound by their instructions and not by memory, so each size has the
// kernel with the fewest.
#include "kernels/align/align.h"
#include "kernels/align/tile_aligner.cuh"

namespace routerlab::kernels {
namespace {

constexpr int few_pairs = 16;
constexpr int few_threads = 128;
constexpr int max_spans = 64;

// Where a block gets the number of each expert's pairs from.
enum class Counts { own_tile, all_ids, kernel_ahead };

// The first warp has a lane for each pair, and the others mark the tables.
__global__ void __launch_bounds__(few_threads) align_few_kernel(const __grid_constant__ AlignProblem problem) {
  if (problem.alignment.map_may_change) ptx::wait_for_producer();
  ptx::launch_dependents();
  const int pair = threadIdx.x;
  const bool marks = ptx::warp_index() > 0;
  ptx::keep_order(problem.pairs);
  ptx::wait_for_producer();
  if (marks) {
    problem.write_unused(pair - 32, few_threads - 32);
    return ptx::synchronize_first<few_threads>();
  }

  const uint32_t expert = problem.load_id(pair);
  const int ahead = __popc(__match_any_sync(ptx::all_lanes, expert) & ((1U << pair) - 1));
  const bool opens_block =
      problem.is_expert(expert) && problem.whole_blocks(ahead) * problem.alignment.block_size == ahead;
  const uint32_t opened = opens_block ? expert : ~0U;
  int first_block = 0;
#pragma unroll
  for (int other = 0; other < few_pairs; ++other) {
    if (other % 4 == 0 && other > 0 && other >= problem.pairs) break;
    first_block += __shfl_sync(ptx::all_lanes, opened, other) < expert;
  }
  const int blocks = __popc(__ballot_sync(ptx::all_lanes, opens_block));
  ptx::synchronize_first<few_threads>();
  if (problem.is_expert(expert)) problem.write_pair(pair, expert, first_block, ahead);
  if (pair == 0) problem.write_total(blocks);
}

// The map is copied as early as it may be.
template <Counts From>
__global__ void __launch_bounds__(max_tile_pairs) align_kernel(const __grid_constant__ AlignProblem problem) {
  extern __shared__ uint4 aligner_memory[];
  if (!problem.alignment.map_may_change) ptx::launch_dependents();
  const TileAligner aligner(problem, aligner_memory);
  __syncthreads();
  if (problem.alignment.map_may_change) ptx::wait_then_launch_dependents();
  if (problem.alignment.expert_map != nullptr) {
    aligner.copy_map(blockDim.x);
    __syncthreads();
  }
  ptx::keep_order(problem.pairs);
  ptx::wait_for_producer();
  if constexpr (From == Counts::kernel_ahead) {
    aligner.align_span();
  } else if constexpr (From == Counts::all_ids) {
    aligner.count_all_then_align();
  } else {
    const uint32_t id = problem.load_id(threadIdx.x);
    problem.write_unused(threadIdx.x, blockDim.x);
    aligner.align_all(id);
  }
}

// A block counts one span. Any blocks beyond the spans only help to mark the tables.
__global__ void __launch_bounds__(max_tile_pairs) align_count_kernel(const __grid_constant__ AlignProblem problem) {
  __shared__ int32_t counts[max_experts];
  ptx::launch_dependents();
  for (int expert = threadIdx.x; expert < max_experts; expert += max_tile_pairs) counts[expert] = 0;
  __syncthreads();
  const int first = blockIdx.x * problem.span_pairs;
  const int end = min(problem.pairs, first + problem.span_pairs);
  ptx::keep_order(problem.pairs);
  ptx::wait_for_producer();

  const auto load = [&](int pair) { return pair < end ? problem.ids[pair] : no_expert; };
  uint32_t ids[] = {static_cast<uint32_t>(load(first + threadIdx.x)),
                    static_cast<uint32_t>(load(first + max_tile_pairs + threadIdx.x))};
  problem.write_unused(blockIdx.x * max_tile_pairs + threadIdx.x, gridDim.x * max_tile_pairs);
  if (first >= end) return;
#pragma unroll 1
  for (int tile = first; tile < end; tile += max_tile_pairs) {
    const uint32_t expert = problem.expert_of(ids[0], problem.alignment.expert_map);
    if (problem.is_expert(expert)) atomicAdd(&counts[expert], 1);
    ids[0] = ids[1];
    ids[1] = load(tile + 2 * max_tile_pairs + threadIdx.x);
  }
  __syncthreads();
  const int padded = problem.padded_experts();
  for (int expert = threadIdx.x; expert < padded; expert += max_tile_pairs)
    problem.span_counts[blockIdx.x * padded + expert] = counts[expert];
}

template <Counts From>
cudaError_t launch_tiles(const AlignProblem& problem, int blocks, const LaunchOptions& options) {
  const int most_bytes = device_traits().block_shared_bytes;
  const cudaError_t status = allow_shared_bytes(align_kernel<From>, most_bytes);
  if (status != cudaSuccess) return status;
  // Under PDL, many blocks would pile up on the first multiprocessors to come free. With this much memory one fits.
  const size_t bytes =
      std::max(TileAligner::shared_bytes(problem, max_tile_pairs), blocks >= 8 ? most_bytes / 2 + 1024 : 0);
  return launch(align_kernel<From>, {dim3(blocks), max_tile_pairs, bytes}, options, problem);
}

}  // namespace

size_t align_workspace_bytes(int experts) { return sizeof(int32_t) * max_spans * (experts + 31); }

cudaError_t align(const Alignment& alignment, const View& ids, const AlignTables& tables, void* workspace,
                  const LaunchOptions& options) {
  if (!can_align(alignment, ids, tables)) return cudaErrorInvalidValue;
  AlignProblem problem(alignment, ids, tables);
  const int pairs = problem.pairs;
  if (pairs <= few_pairs && alignment.expert_map == nullptr && tables.token_offs_pad == nullptr)
    return launch(align_few_kernel, {.grid = dim3(1), .threads = few_threads}, options, problem);
  if (pairs <= max_tile_pairs) return launch_tiles<Counts::own_tile>(problem, 1, options);
  if (pairs <= one_launch_pairs) {
    const int64_t padding_blocks = ceil_div(alignment.experts, max_tile_pairs / 32);
    return launch_tiles<Counts::all_ids>(problem, ceil_div(pairs, max_tile_pairs) + padding_blocks, options);
  }

  if (workspace == nullptr || reinterpret_cast<uintptr_t>(workspace) % 16 != 0) return cudaErrorInvalidValue;
  problem.span_counts = static_cast<int32_t*>(workspace);
  problem.span_pairs = static_cast<int>(ceil_div(pairs, max_tile_pairs * max_spans)) * max_tile_pairs;
  const auto spans = static_cast<int>(ceil_div(pairs, problem.span_pairs));
  constexpr int places_of_block = 8 * max_tile_pairs;
  const int64_t marking_blocks =
      std::min<int64_t>(ceil_div(problem.tables.sorted_token_ids.length, places_of_block), max_spans);
  const cudaError_t status =
      launch(align_count_kernel, {dim3(std::max<int64_t>(spans, marking_blocks)), max_tile_pairs}, options, problem);
  return status != cudaSuccess ? status : launch_tiles<Counts::kernel_ahead>(problem, spans, options);
}

}  // namespace routerlab::kernels
