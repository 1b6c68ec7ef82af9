// The PTX of Hopper's copy engine (TMA) and of its warpgroup matrix instruction (wgmma). Only for sm_90a.
#pragma once

#include <cuda.h>

#include "kernels/common/ptx.cuh"

namespace routerlab::ptx {

__device__ __forceinline__ void init_barrier(uint64_t* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

__device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::: "memory");
}

// Orders a thread's own accesses to shared memory before those of the copy engine.
__device__ __forceinline__ void fence_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// From here on, barriers and boxes are named by their addresses in shared memory.
__device__ __forceinline__ void arrive_expecting(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// The address is from address_in_block.
__device__ __forceinline__ void arrive_if(bool arrives, uint32_t barrier) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0;\n@p mbarrier.arrive.shared::cluster.b64 _, [%0];}" ::"r"(barrier),
               "r"(static_cast<int>(arrives))
               : "memory");
}

// True in one lane of the warp, in a way that lets the compiler keep that lane's work in uniform registers.
__device__ __forceinline__ bool elect_one() {
  int elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

__device__ __forceinline__ int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void prefetch_box(const CUtensorMap& map, int column, int row) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(column), "r"(row)
               : "memory");
}

// Without `evicts_first` the copy takes no hint at all, which is quicker than the hint evict_normal.
#define ROUTERLAB_COPY_BOX(how, blocks)                                                     \
  "{.reg .pred first; .reg .b64 policy; setp.ne.b32 first, %5, 0;\n"                        \
  "createpolicy.fractional.L2::evict_first.b64 policy, 1.0;\n"                              \
  "@first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes" how  \
  ".L2::cache_hint [%0], [%1, {%2, %3}], [%4]" blocks                                       \
  ", policy;\n"                                                                             \
  "@!first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes" how \
  " [%0], [%1, {%2, %3}], [%4]" blocks ";}"

// Copies the map's box at (column, row), with zeros for what lies outside the matrix.
__device__ __forceinline__ void copy_box(uint32_t to, const CUtensorMap& map, int column, int row, uint32_t barrier,
                                         int evicts_first) {
  asm volatile(ROUTERLAB_COPY_BOX("", "")::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(barrier), "r"(evicts_first)
               : "memory");
}

// To the same place, and the same barrier, in each block of the cluster whose bit is set.
__device__ __forceinline__ void copy_box_to_blocks(uint16_t blocks, uint32_t to, const CUtensorMap& map, int column,
                                                   int row, uint32_t barrier, int evicts_first) {
  asm volatile(ROUTERLAB_COPY_BOX(".multicast::cluster", ", %6")::"r"(to), "l"(&map), "r"(column), "r"(row),
               "r"(barrier), "r"(evicts_first), "h"(blocks)
               : "memory");
}

__device__ __forceinline__ uint2 load_shared_pair(uint32_t address) {
  uint2 pair;
  asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];" : "=r"(pair.x), "=r"(pair.y) : "r"(address) : "memory");
  return pair;
}

// For the block's first or second warpgroup.
__device__ __forceinline__ void synchronize_warpgroup(int group) {
  if (group == 0) {
    asm volatile("bar.sync 2, 128;" ::: "memory");
  } else {
    asm volatile("bar.sync 3, 128;" ::: "memory");
  }
}

// Two warpgroups that alternate. Each waits on a barrier of its own, at which the other arrives.
__device__ __forceinline__ void wait_for_turn(int group) {
  asm volatile("bar.sync %0, 256;" ::"r"(2 + group) : "memory");
}

__device__ __forceinline__ void end_turn(int group) { asm volatile("bar.arrive %0, 256;" ::"r"(3 - group) : "memory"); }

// Of each thread in the warpgroup.
template <int Registers>
__device__ __forceinline__ void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
__device__ __forceinline__ void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

// Describes rows of 128 bytes under the 128-byte swizzle, in groups of 8 rows that are 1,024 bytes apart.
__device__ __forceinline__ uint64_t swizzled_rows(uint32_t sixteenth_of_address) {
  return uint64_t{1} << 62 | uint64_t{1024 / 16} << 32 | sixteenth_of_address;
}

template <int Count>
__device__ __forceinline__ void pin(float (&sums)[Count]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// Between a write to a register and a wgmma that reads it.
__device__ __forceinline__ void fence_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

template <int Count>
__device__ __forceinline__ void begin_wgmmas(float (&sums)[Count]) {
  pin(sums);
  fence_wgmmas();
}

__device__ __forceinline__ void commit_wgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the last Running commits.
template <int Running, int Count>
__device__ __forceinline__ void finish_wgmmas(float (&sums)[Count]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Running) : "memory");
  pin(sums);
}

// Each sum is an operand of its own. The other three come first, so that a longer list only adds to a shorter one.
#define ROUTERLAB_TEXT_8 "%3, %4, %5, %6, %7, %8, %9, %10"
#define ROUTERLAB_TEXT_16 ROUTERLAB_TEXT_8 ", %11, %12, %13, %14, %15, %16, %17, %18"
#define ROUTERLAB_TEXT_24 ROUTERLAB_TEXT_16 ", %19, %20, %21, %22, %23, %24, %25, %26"
#define ROUTERLAB_TEXT_32 ROUTERLAB_TEXT_24 ", %27, %28, %29, %30, %31, %32, %33, %34"
#define ROUTERLAB_TEXT_40 ROUTERLAB_TEXT_32 ", %35, %36, %37, %38, %39, %40, %41, %42"
#define ROUTERLAB_TEXT_48 ROUTERLAB_TEXT_40 ", %43, %44, %45, %46, %47, %48, %49, %50"
#define ROUTERLAB_TEXT_56 ROUTERLAB_TEXT_48 ", %51, %52, %53, %54, %55, %56, %57, %58"
#define ROUTERLAB_TEXT_64 ROUTERLAB_TEXT_56 ", %59, %60, %61, %62, %63, %64, %65, %66"
#define ROUTERLAB_FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define ROUTERLAB_EIGHT(i) ROUTERLAB_FOUR(i), ROUTERLAB_FOUR(i + 4)
#define ROUTERLAB_SUMS_8 ROUTERLAB_EIGHT(0)
#define ROUTERLAB_SUMS_16 ROUTERLAB_SUMS_8, ROUTERLAB_EIGHT(8)
#define ROUTERLAB_SUMS_24 ROUTERLAB_SUMS_16, ROUTERLAB_EIGHT(16)
#define ROUTERLAB_SUMS_32 ROUTERLAB_SUMS_24, ROUTERLAB_EIGHT(24)
#define ROUTERLAB_SUMS_40 ROUTERLAB_SUMS_32, ROUTERLAB_EIGHT(32)
#define ROUTERLAB_SUMS_48 ROUTERLAB_SUMS_40, ROUTERLAB_EIGHT(40)
#define ROUTERLAB_SUMS_56 ROUTERLAB_SUMS_48, ROUTERLAB_EIGHT(48)
#define ROUTERLAB_SUMS_64 ROUTERLAB_SUMS_56, ROUTERLAB_EIGHT(56)
#define ROUTERLAB_WGMMA_OF(type, n, count)                                                                           \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0;\nwgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
               " {" ROUTERLAB_TEXT_##count "}, %0, %1, p, 1, 1, 0, 0;}"                                              \
               : "+l"(a), "+l"(b), "+r"(adds), ROUTERLAB_SUMS_##count)
#define ROUTERLAB_WGMMA(n, count)                                                            \
  if constexpr (Count == count && Type == DType::bf16) ROUTERLAB_WGMMA_OF("bf16", n, count); \
  if constexpr (Count == count && Type == DType::fp16) ROUTERLAB_WGMMA_OF("f16", n, count)

// Starts sums = A B' for 64 rows of A and 2 Count of B, 16 columns each, or sums += A B' if it `adds`. Lane 4 g + q of
// warp w holds, from sums[4 i] on, (16 w + g, 8 i + 2 q) and its right neighbour, then the same two 8 rows below.
template <DType Type, int Count>
__device__ __forceinline__ void wgmma(float (&sums)[Count], uint64_t a, uint64_t b, int adds) {
  static_assert(Count % 8 == 0 && Count <= 64);
  ROUTERLAB_WGMMA(16, 8);
  ROUTERLAB_WGMMA(32, 16);
  ROUTERLAB_WGMMA(48, 24);
  ROUTERLAB_WGMMA(64, 32);
  ROUTERLAB_WGMMA(80, 40);
  ROUTERLAB_WGMMA(96, 48);
  ROUTERLAB_WGMMA(112, 56);
  ROUTERLAB_WGMMA(128, 64);
}

// The same in bf16 for 64 rows of B, with A in registers. A lane brings the columns 2 q and 2 q + 1 of its two rows,
// and then the same 8 columns on.
__device__ __forceinline__ void wgmma(float (&sums)[32], const uint32_t (&a)[4], uint64_t b, int adds) {
  uint32_t first = a[0];
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %2, 0;\nwgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" ROUTERLAB_TEXT_32
      "}, {%0, %35, %36, %37}, %1, p, 1, 1, 0;}"
      : "+r"(first), "+l"(b), "+r"(adds), ROUTERLAB_SUMS_32
      : "r"(a[1]), "r"(a[2]), "r"(a[3]));
}

}  // namespace routerlab::ptx
