// Logits for batches that would fill the GPU only with small tiles, which move too many bytes for their work. Two
// blocks share a tile of twice the size, and each of their four warpgroups takes two parts of H. The first block mails
// the sum of its parts to the second, which adds its own to that one by one, so no second kernel is needed.
//
// The first blocks of all tiles start before any second one, so the launch ends however few blocks fit on the GPU.
#pragma once

#include "kernels/route/mailbox.cuh"
#include "kernels/route/wgmma/part_multiplier.cuh"
#include "kernels/route/wgmma/wgmma_output.cuh"

namespace routerlab::kernels {

constexpr int warpgroup_threads = 128;

// The tile of one warpgroup, in a block that has two.
template <int Experts>
struct RelayTile : WgmmaTile<1, 1, Experts> {
  static constexpr int streams = 2;
  static constexpr int threads = 3 * warpgroup_threads;
  static constexpr bool borrows_registers = Experts > 64;
  static constexpr bool doubles_slices = false;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// What follows the last slice. Parts change hands in the stages of the warpgroup that made them, which always have room
// for two.
template <class Tile>
class Relay {
 public:
  using Sums = float[Tile::sums];

  __device__ __forceinline__ Relay(const WgmmaProblem& problem, std::byte* stages, int group)
      : problem_(problem),
        stages_(stages),
        group_(group),
        thread_(threadIdx.x % warpgroup_threads),
        mail_(problem.mailbox + (blockIdx.y * gridDim.x + blockIdx.x) * Tile::tokens * Tile::experts) {}

  __device__ __forceinline__ void send(Sums& first, const Sums& second) const {
    ptx::synchronize_warpgroup(group_);
    if (group_ == 0) {
      add_sums(first, second);
      parked(0, 0).write(first, thread_);
    }
    ptx::synchronize_first<2 * warpgroup_threads>();
    if (group_ == 1) {
      Sums total;
      parked(0, 0).read(total, thread_);
      add_sums(total, first);
      add_sums(total, second);
#pragma unroll
      for (int i = 0; i < Tile::sums; i += 4) post_four(&mail_.at(i, thread_), &total[i]);
    }
    // racecheck forgets the barrier above for writers that have exited.
    ptx::synchronize_first<2 * warpgroup_threads>();
  }

  // Each warpgroup finishes half of the sums. They swap halves while the mail is on its way.
  __device__ __forceinline__ void receive(const Sums& first, const Sums& second, const TileBias<Tile>& bias,
                                          int warp) const {
    constexpr int half = Tile::sums / 2;
    ptx::synchronize_warpgroup(group_);
    parked(group_, 0).write(first, thread_);
    parked(group_, 1).write(second, thread_);
    ptx::synchronize_first<2 * warpgroup_threads>();
    float parts[4][half];
#pragma unroll
    for (int part = 0; part < 4; ++part) parked(part / 2, part % 2).read(parts[part], thread_, group_ * half);

    float total[half];
    wait_for_mail([&] {
      bool arrived = true;
#pragma unroll
      for (int i = 0; i < half; i += 4) arrived &= peek_four(&mail_.at(group_ * half + i, thread_), &total[i]);
      return arrived;
    });
#pragma unroll
    for (const auto& part : parts) add_sums(total, part);
    const int token = Tile::token_of(warp) + group_ * Tile::tokens_down(half / 4);
    const int expert = Tile::expert_of(warp) + group_ * Tile::experts_right(half / 4);
    bias.add_to(total, expert);
    WgmmaOutput<Tile, half>(problem_, Tile::first_token() + token, Tile::first_expert() + expert).write_logits(total);
#pragma unroll
    for (int i = 0; i < half; i += 4) mail_.at(group_ * half + i, thread_) = {};
  }

 private:
  __device__ __forceinline__ ParkedSums<warpgroup_threads> parked(int group, int part) const {
    return {stages_ + group * problem_.stream_bytes + part * Tile::tokens * Tile::experts * sizeof(float)};
  }

  const WgmmaProblem& problem_;
  std::byte* const stages_;
  const int group_, thread_;
  const ParkedSums<warpgroup_threads> mail_;
};

#endif

template <DType Type, class Tile>
__global__ void __launch_bounds__(Tile::threads, 1) wgmma_relay_kernel(const __grid_constant__ WgmmaProblem problem) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ std::byte wgmma_memory[];
  __shared__ StreamBarriers barriers[2];
  __shared__ TileBias<Tile> bias;
  std::byte* const stages = aligned_for_stages(wgmma_memory);
  const int warp = ptx::warp_index();
  if (warp < max_ring_stages && ptx::elect_one()) {
    for (StreamBarriers& own : barriers) own.init(problem, warp, Tile::multiplying_warps);
    ptx::publish_barriers();
  }
  const auto stream_of = [&](int group) {
    return SliceStream<Tile>(problem, barriers[group], stages + group * problem.stream_bytes, 2 * blockIdx.z + group);
  };
  wait_for_barriers(problem);
  if (!problem.output.router_may_change) ptx::launch_dependents();

  if (warp >= 2 * Tile::multiplying_warps) {
    if constexpr (Tile::borrows_registers) ptx::lower_registers<copying_registers>();
    const SliceStream<Tile> stream = stream_of(warp / 2 % 2);
    warp % 2 == 0 ? stream.copy_weights() : stream.copy_hidden_states();
    return;
  }
  if constexpr (Tile::borrows_registers) ptx::raise_registers<multiplying_registers>();
  const int group = warp / 4;
  bias.load(problem);
  const SliceStream<Tile> stream = stream_of(group);
  PartMultiplier<Type, Tile> multiplier(stream, warp % 4);
  ptx::wait_for_producer();
  float first[1][Tile::sums] = {};
  multiplier.add_part(stream.run.first_part(), first);
  float second[1][Tile::sums] = {};
  multiplier.add_part(stream.run.first_part() + 1, second);
  const Relay<Tile> relay(problem, stages, group);
  blockIdx.z == 0 ? relay.send(first[0], second[0]) : relay.receive(first[0], second[0], bias, warp % 4);
#endif
}

}  // namespace routerlab::kernels
