// What the layout's kernels share.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/common/ptx.cuh"
#include "kernels/layout/layout_tables.h"

namespace routerlab::kernels {

struct LayoutProblem {
  ExpertPlacement placed;
  RankExperts own;
  int tokens, top_k, pairs;
  const int32_t* ids;
  const float* weights;
  LayoutTables tables;
};

// Writes one element of token_in_rank, and returns it.
__device__ __forceinline__ bool mark_token(const LayoutProblem& problem, int token, int rank,
                                           const RankExperts& experts) {
  constexpr int batch = 8;  // loads in flight
  const int32_t* chosen = problem.ids + token * problem.top_k;
  bool goes = false;
#pragma unroll 1
  for (int first = 0; first < problem.top_k; first += batch) {
    int32_t ids[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) ids[i] = first + i < problem.top_k ? chosen[first + i] : no_expert;
#pragma unroll
    for (const int32_t id : ids) goes |= experts.holds(id);
  }
  problem.tables.token_in_rank[int64_t{token} * problem.placed.ranks + rank] = goes;
  return goes;
}

__device__ __forceinline__ void write_expert(const LayoutProblem& problem, int expert, int offset, int count) {
  problem.tables.histogram[expert] = count;
  problem.tables.offsets[expert] = offset;
  if (expert == problem.placed.experts - 1) problem.tables.offsets[expert + 1] = offset + count;
  problem.tables.expert_map[expert] = problem.own.local_id(expert);
}

}  // namespace routerlab::kernels
