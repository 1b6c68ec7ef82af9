// The aligned tables of a few pairs, by the block that gates the last token. It marks every place as unused while it
// waits for its logits. The other tokens' ids come by mail, and then only the pairs and their blocks are left to write.
#pragma once

#include "kernels/align/align_problem.cuh"
#include "kernels/prologue/fused_prologue.h"
#include "kernels/route/gate/row_gate.cuh"
#include "kernels/route/mailbox.cuh"

namespace routerlab::kernels {

constexpr int mailed_id_offset = 2;  // so that no id is mailed as zero

// Also posts each id, if it is given a place for the token's ids in global or shared memory.
class MailingWriter : public SlotWriter {
 public:
  __device__ __forceinline__ MailingWriter(const GateProblem& gate, int token, int32_t* mail)
      : SlotWriter(gate, token), mail_(ptx::computed_now(mail)) {}

  __device__ __forceinline__ void write(uint32_t slot, int expert, float weight) const {
    if (mail_ != nullptr) static_cast<volatile int32_t*>(mail_)[slot] = id_of(expert) + mailed_id_offset;
    SlotWriter::write(slot, expert, weight);
  }

 private:
  int32_t* mail_;
};

// Its block has a thread for each pair, and one for every two experts.
class LastAligner {
 public:
  static constexpr int most_experts = 512;

  __device__ __forceinline__ int32_t* own_mail() { return own_ids_; }

  // By the whole block, after the PDL wait.
  __device__ __forceinline__ void prepare(const AlignProblem& problem) {
    const Alignment& alignment = problem.alignment;
#pragma unroll 1
    for (int expert = threadIdx.x; expert < 2 * static_cast<int>(blockDim.x); expert += blockDim.x) {
      marks_[expert] = {};
      if (alignment.expert_map != nullptr && expert < alignment.experts) map_[expert] = alignment.expert_map[expert];
    }
    problem.write_tails(0, threadIdx.x, blockDim.x);
  }

  // By the whole block, once it has gated its token.
  __device__ __forceinline__ void finish(const AlignProblem& problem, int top_k, int32_t* mail) {
    __syncthreads();
    mark_own_pair(problem, top_k, mail);
    __syncthreads();

    const int first_expert = 2 * threadIdx.x;
    const uint4 marked[] = {marks_[first_expert], marks_[first_expert + 1]};
    const auto blocks_of = [&](uint4 four) {
      return problem.blocks_for(__popc(four.x) + __popc(four.y) + __popc(four.z) + __popc(four.w));
    };
    const int blocks[] = {blocks_of(marked[0]), blocks_of(marked[1])};
    int before = blocks_before(blocks[0] + blocks[1]);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      write_expert(problem, first_expert + i, marked[i], before, blocks[i]);
      before += blocks[i];
    }
    if (threadIdx.x == blockDim.x - 1) problem.write_totals(before);
  }

 private:
  static_assert(max_fused_pairs == 8 * sizeof(uint4));

  __device__ __forceinline__ void mark_own_pair(const AlignProblem& problem, int top_k, int32_t* mail) {
    const int pair = threadIdx.x;
    if (pair >= problem.pairs) return;
    uint32_t word = 0;
    if (const int slot = pair - (problem.pairs - top_k); slot >= 0) {
      word = own_ids_[slot];
    } else {
      wait_for_mail([&] { return (word = ptx::load_relaxed(mail + pair)) != 0; });
      ptx::store(mail + pair, 0);
    }
    const uint32_t experts = problem.alignment.experts;
    uint32_t expert = word - mailed_id_offset;
    if (problem.alignment.expert_map != nullptr && expert < experts) expert = map_[expert];
    if (expert < experts) atomicOr(&marks_[expert].x + pair / 32, 1U << pair % 32);
  }

  // The sum of `own` over the threads before this one. A vote for each bit is quicker than the steps of a scan.
  __device__ __forceinline__ int blocks_before(int own) {
    const int lane = threadIdx.x % 32;
    const int warp = threadIdx.x / 32;
    const int warp_blocks = __reduce_add_sync(ptx::all_lanes, own);
    if (lane == 0) warp_blocks_[warp] = warp_blocks;
    int before = 0;
#pragma unroll
    for (int bit = 1; bit <= max_fused_pairs; bit *= 2)
      before += bit * __popc(__ballot_sync(ptx::all_lanes, (own & bit) != 0) & ((1U << lane) - 1));
    __syncthreads();
    return before + __reduce_add_sync(ptx::all_lanes, lane < warp ? warp_blocks_[lane] : 0);
  }

  static __device__ __forceinline__ void write_expert(const AlignProblem& problem, int expert, uint4 marked, int before,
                                                      int blocks) {
    const AlignTables& tables = problem.tables;
    if (tables.token_offs_pad != nullptr && expert < problem.alignment.experts) tables.token_offs_pad[expert] = before;
#pragma unroll 1
    for (int own = 0; own < blocks; ++own) problem.name_block(before + own, expert, own);
    if (blocks == 0 || tables.sorted_token_ids.data == nullptr) return;
    int32_t* place = tables.sorted_token_ids.data + before * problem.alignment.block_size;
    const uint32_t words[] = {marked.x, marked.y, marked.z, marked.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      for (uint32_t left = words[i]; left != 0; left &= left - 1) *place++ = 32 * i + __ffs(left) - 1;
    }
  }

  uint4 marks_[most_experts];  // a bit for each pair
  int32_t map_[most_experts];
  int32_t own_ids_[max_top_k];
  int warp_blocks_[most_experts / 2 / 32];
};

}  // namespace routerlab::kernels
