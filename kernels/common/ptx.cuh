// PTX instructions as functions. Those of sm_90 do nothing in code for older GPUs, whose launches never need them.
#pragma once

#include "core/tensor/dtype.h"

#if __CUDA_ARCH__ >= 900
#define ROUTERLAB_SM90_ASM(...) asm volatile(__VA_ARGS__)
#else
#define ROUTERLAB_SM90_ASM(...)
#endif

namespace routerlab::ptx {

constexpr unsigned all_lanes = 0xFFFFFFFFU;

// Lets the next kernel start. It still waits for this one to finish before it reads any result.
__device__ __forceinline__ void launch_dependents() { ROUTERLAB_SM90_ASM("griddepcontrol.launch_dependents;"); }

// Until this returns, a kernel may write nothing, and may read only a router that cannot change.
__device__ __forceinline__ void wait_for_producer() { ROUTERLAB_SM90_ASM("griddepcontrol.wait;" ::: "memory"); }

// For a call whose constants may change. Its first kernel lets the next in only after this wait, so that the call
// shields later kernels as an ordinary launch does. Those read the router through the L2, since an L1 may be stale.
__device__ __forceinline__ void wait_then_launch_dependents() {
  wait_for_producer();
  launch_dependents();
}

// Safe at any time, since every write passes through the L2.
__device__ __forceinline__ void prefetch_to_l2(const void* address, bool live) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p prefetch.global.L2 [%0];}" ::"l"(address),
               "r"(static_cast<int>(live)));
}

// The same for a run of bytes. Both are multiples of 16.
__device__ __forceinline__ void prefetch_run_to_l2(const void* address, uint32_t bytes) {
  ROUTERLAB_SM90_ASM("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
}

// Says that 128 aligned bytes will not be read again, which spares the L2 writing them to memory.
__device__ __forceinline__ void discard_line(const void* address) {
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(address) : "memory");
}

// Loads are volatile so that the compiler keeps them on their side of wait_for_producer. Both give zeros unless live.
// The first marks its line for early eviction.
__device__ __forceinline__ uint4 load_once(const void* address, bool live) {
  uint4 value{};
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %5, 0;\n"
      ".reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once, 1.0;\n"
      "@p ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], once;}"
      : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)
      : "l"(address), "r"(static_cast<int>(live)));
  return value;
}

__device__ __forceinline__ uint4 load_input(const void* address, bool live) {
  uint4 value{};
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %5, 0;\n"
      "@p ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];}"
      : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)
      : "l"(address), "r"(static_cast<int>(live)));
  return value;
}

// Stops the compiler from putting a computation off until its use, which may lie on the critical path.
template <class T>
__device__ __forceinline__ T* computed_now(T* pointer) {
  asm volatile("" : "+l"(pointer));
  return pointer;
}

template <class Word>
__device__ __forceinline__ Word computed_now(Word value) {
  asm volatile("" : "+r"(value));
  return value;
}

// The same for the assembler, which moves work freely within a run of code but seldom past a branch. Left alone, it
// puts set-up after the PDL wait, and a wait for the weights ahead of the loads of the hidden states.
__device__ __forceinline__ void keep_order(int never_negative) {
  if (never_negative < 0) __trap();
}

// A block that was pre-empted may resume on a multiprocessor whose clock is behind. That counts as a long time here.
__device__ __forceinline__ uint64_t cycles_since(int64_t start) { return static_cast<uint64_t>(clock64() - start); }

// Unlike fmaxf, which drops a NaN.
__device__ __forceinline__ float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

__device__ __forceinline__ float min_or_nan(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Through a shuffle, so that the compiler knows that a branch on it keeps the warp together.
__device__ __forceinline__ int warp_index() { return __shfl_sync(all_lanes, threadIdx.x / 32, 0); }

// To global memory, which the compiler no longer knows a pointer from computed_now to be in.
template <class T>
__device__ __forceinline__ void store(T* address, T value) {
  __stwb(address, value);
}

// These go to the L2 every time, so that blocks of one launch can pass words to each other.
__device__ __forceinline__ uint32_t load_relaxed(const void* address) {
  uint32_t value;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
  return value;
}

__device__ __forceinline__ void store_relaxed(void* address, uint32_t first, uint32_t second) {
  asm volatile("st.relaxed.gpu.global.v2.u32 [%0], {%1, %2};" ::"l"(address), "r"(first), "r"(second) : "memory");
}

__device__ __forceinline__ uint4 load_four_relaxed(const void* address) {
  uint4 four;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(four.x), "=r"(four.y), "=r"(four.z), "=r"(four.w)
               : "l"(address)
               : "memory");
  return four;
}

__device__ __forceinline__ void store_relaxed(void* address, uint4 four) {
  asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(four.x), "r"(four.y),
               "r"(four.z), "r"(four.w)
               : "memory");
}

// Whoever acquires the word sees what was written before its release.
__device__ __forceinline__ void store_release(uint32_t* address, uint32_t word) {
  asm volatile("st.release.gpu.global.u32 [%0], %1;" ::"l"(address), "r"(word) : "memory");
}

__device__ __forceinline__ uint32_t load_acquire(const uint32_t* address) {
  uint32_t word;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(address) : "memory");
  return word;
}

// A barrier for the first Threads threads of a block.
template <int Threads>
__device__ __forceinline__ void synchronize_first() {
  asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory");
}

// sums += A B for a 16 x 16 A and a 16 x 8 B. Lane 4 g + q brings four columns of A's rows g and g + 8, and the same
// four of B's column g. It holds sums (g, 2 q), (g, 2 q + 1), (g + 8, 2 q) and (g + 8, 2 q + 1).
template <DType Type>
__device__ __forceinline__ void mma_16x8x16(float (&sums)[4], uint2 upper, uint2 lower, uint2 b) {
#define ROUTERLAB_MMA(type)                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(b.x), "r"(b.y))
  if constexpr (Type == DType::bf16) {
    ROUTERLAB_MMA("bf16");
  } else {
    ROUTERLAB_MMA("f16");
  }
#undef ROUTERLAB_MMA
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The same place in the shared memory of another block of the cluster.
__device__ __forceinline__ uint32_t address_in_block(const void* pointer, int rank) {
  uint32_t address = 0;
  ROUTERLAB_SM90_ASM("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

// Sets up a barrier that opens once `bytes` have arrived through send_to_block.
__device__ __forceinline__ void expect_bytes_once(uint64_t* barrier, int bytes) {
  ROUTERLAB_SM90_ASM(
      "mbarrier.init.shared::cta.b64 [%0], 1;\n"
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;\n"
      "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(barrier)),
      "r"(bytes)
      : "memory");
}

// Both addresses are from address_in_block.
__device__ __forceinline__ void send_to_block(uint32_t place, float4 value, uint32_t barrier) {
  ROUTERLAB_SM90_ASM(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(place),
      "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w), "r"(barrier)
      : "memory");
}

__device__ __forceinline__ void wait_for_phase(uint32_t barrier, int parity) {
  ROUTERLAB_SM90_ASM(
      "{.reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again;}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

__device__ __forceinline__ void cluster_arrive() { ROUTERLAB_SM90_ASM("barrier.cluster.arrive.relaxed;" ::: "memory"); }
__device__ __forceinline__ void cluster_wait() { ROUTERLAB_SM90_ASM("barrier.cluster.wait;" ::: "memory"); }

}  // namespace routerlab::ptx
