// PTX instructions as functions. Those of sm_90 do nothing in code for older GPUs, whose launches never need them.
#pragma once

#include "core/dtype.h"

#if __CUDA_ARCH__ >= 900
#define ROUTERLAB_SM90_ASM(...) asm volatile(__VA_ARGS__)
#else
#define ROUTERLAB_SM90_ASM(...)
#endif

namespace routerlab::ptx {

constexpr unsigned all_lanes = 0xFFFFFFFFU;

// Lets the next kernel start. It still waits for this one to finish before it reads any result.
__device__ __forceinline__ void launch_dependents() { ROUTERLAB_SM90_ASM("griddepcontrol.launch_dependents;"); }

// Until this returns, a kernel may read only the router's constants, and may write nothing.
__device__ __forceinline__ void wait_for_producer() { ROUTERLAB_SM90_ASM("griddepcontrol.wait;" ::: "memory"); }

// Loads are volatile so that the compiler keeps them on their side of wait_for_producer. Both give zeros unless live.
__device__ __forceinline__ uint4 load_constant(const void* address, bool live) {
  uint4 value{};
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %5, 0;\n"
      "@p ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];}"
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

__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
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

__device__ __forceinline__ void send_to_block(int rank, float* place, float value, uint64_t* barrier) {
  ROUTERLAB_SM90_ASM("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
                         address_in_block(place, rank)),
                     "r"(__float_as_uint(value)), "r"(address_in_block(barrier, rank))
                     : "memory");
}

__device__ __forceinline__ void wait_for_phase(uint64_t* barrier, int parity) {
  ROUTERLAB_SM90_ASM(
      "{.reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again;}" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

__device__ __forceinline__ void cluster_arrive() { ROUTERLAB_SM90_ASM("barrier.cluster.arrive.relaxed;" ::: "memory"); }
__device__ __forceinline__ void cluster_wait() { ROUTERLAB_SM90_ASM("barrier.cluster.wait;" ::: "memory"); }

}  // namespace routerlab::ptx
