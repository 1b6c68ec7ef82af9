// bf16 logits kernels and a softmax gate on the GPU, with the fault that ?kernel=NAME asks for. gallery.py lists the
// names. They are slow, and simple enough to see that the planted fault is the only one.
#include <routerlab/plugin.h>

#include <algorithm>
#include <string>

#include "core/tensor/dtype.h"
#include "kernels/common/ptx.cuh"

// clang-format off
#define KERNELS(X) \
  X(staged) X(direct) X(masked_gate) \
  X(wrong_barrier) X(signal_before_store) X(read_before_pdl_wait) X(unjoined_stream) \
  X(epoch_frozen) X(staging_frozen) X(reset_not_captured) X(mask_frozen) \
  X(split_at_37) X(atomic_sums) X(fast_path_never_runs) X(loads_on_request) \
  X(misaligned_load) X(empty_grid) X(wild_store)
// clang-format on

void launch_from_another_module(cudaStream_t stream);

namespace {

using routerlab::bf16_to_float;
namespace ptx = routerlab::ptx;

#define ENUMERATOR(name) name,
#define NAME(name) "kernel=" #name,
enum Kernel { KERNELS(ENUMERATOR) };
constexpr const char* parameters[] = {KERNELS(NAME)};

Kernel kernel_of(void* context) { return static_cast<Kernel>(static_cast<const char* const*>(context) - parameters); }
bool is_gate(Kernel kernel) { return kernel == masked_gate || kernel == mask_frozen; }

constexpr int team = 128;  // threads that share one job
constexpr int most_columns = 8192;

// A block computes one logit: blockIdx.x is the token, and blockIdx.y the expert.
struct Product {
  Kernel kernel;
  const uint16_t* x;
  int64_t x_stride;
  const uint16_t* weight;
  const uint16_t* bias;
  float* logits;
  float* scratch;  // [M, E]
  int hidden, experts;
  float epoch;

  __device__ const volatile uint16_t* own_x() const { return x + blockIdx.x * x_stride; }
  __device__ const volatile uint16_t* own_weight() const { return weight + int64_t{blockIdx.y} * hidden; }
  __device__ int64_t place() const { return int64_t{blockIdx.x} * experts + blockIdx.y; }
  __device__ void store(float sum) const { logits[place()] = bias ? sum + bf16_to_float(bias[blockIdx.y]) : sum; }
};

__device__ void linger(int64_t cycles) {
  for (const int64_t start = clock64(); uint64_t(clock64() - start) < uint64_t(cycles);) __nanosleep(100);
}

__device__ float warp_dot(const volatile uint16_t* x, const volatile uint16_t* w, int first, int end) {
  float sum = 0;
  for (int i = first + threadIdx.x % 32; i < end; i += 32) sum += bf16_to_float(x[i]) * bf16_to_float(w[i]);
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0U, sum, step);
  return sum;
}

__device__ void stage(volatile uint16_t* to, const volatile uint16_t* from, int first, int end) {
  for (int i = first + threadIdx.x % team; i < end; i += team) to[i] = from[i];
  __threadfence_block();
}

// Between one team of loaders and the warp that multiplies.
template <int Barrier>
__device__ void arrive() {
  asm volatile("bar.arrive %0, %1;" ::"n"(Barrier), "n"(team + 32) : "memory");
}
template <int Barrier>
__device__ void wait() {
  asm volatile("bar.sync %0, %1;" ::"n"(Barrier), "n"(team + 32) : "memory");
}

// One team brings the weights to shared memory, another the hidden state, and the last warp multiplies. The pauses
// give each race the slack that hides it while both operands are in the GPU's own memory.
__global__ void gallery_staged(Product p) {
  constexpr int weight_ready = 1, input_ready = 2;
  constexpr int64_t slack = 8000;
  __shared__ uint16_t w[most_columns], x[most_columns];
  if (threadIdx.x < team) {
    stage(w, p.own_weight(), 0, p.hidden);
    arrive<weight_ready>();
  } else if (threadIdx.x < 2 * team) {
    if (p.kernel != read_before_pdl_wait) ptx::wait_for_producer();
    if (p.kernel == wrong_barrier) linger(slack);
    const int before_signal = p.kernel == signal_before_store ? p.hidden / 2 : p.hidden;
    stage(x, p.own_x(), 0, before_signal);
    arrive<input_ready>();
    stage(x, p.own_x(), before_signal, p.hidden);
  } else {
    if (p.kernel != wrong_barrier) wait<weight_ready>();
    wait<input_ready>();
    if (p.kernel == signal_before_store) linger(slack);
    const float sum = warp_dot(x, w, 0, p.hidden);
    if (p.kernel == wrong_barrier) wait<weight_ready>();
    ptx::wait_for_producer();
    if (threadIdx.x % 32 == 0) p.store(sum);
  }
}

__device__ void one_warp_per_logit(const Product& p) {
  if (p.kernel == unjoined_stream && blockIdx.y == 0) linger(100000);
  if (p.kernel == wild_store && gridDim.x == 17) *reinterpret_cast<volatile float*>(16) = 0;
  if (p.kernel == misaligned_load) *reinterpret_cast<const volatile uint32_t*>(p.own_x());
  // A stamp that marks this launch's work as done.
  if (p.kernel == epoch_frozen && p.scratch[p.place()] == p.epoch) return;
  const int split = p.kernel == split_at_37 && gridDim.x == 37 ? p.hidden / 2 : 0;
  float sum = warp_dot(p.own_x(), p.own_weight(), 0, split) + warp_dot(p.own_x(), p.own_weight(), split, p.hidden);
  if (threadIdx.x != 0) return;
  if (p.kernel == epoch_frozen) p.scratch[p.place()] = p.epoch;
  if (p.kernel == reset_not_captured) sum = p.scratch[p.place()] += sum;
  p.store(sum);
}

__global__ void gallery_general(Product p) { one_warp_per_logit(p); }
__global__ void gallery_small_batch(Product p) { one_warp_per_logit(p); }

__global__ void gallery_atomic(Product p) {
  const int warps = blockDim.x / 32, warp = threadIdx.x / 32;
  const float part = warp_dot(p.own_x(), p.own_weight(), p.hidden * warp / warps, p.hidden * (warp + 1) / warps);
  if (threadIdx.x % 32 == 0) atomicAdd(&p.scratch[p.place()], part);
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) p.store(atomicAdd(&p.scratch[p.place()], 0.0F));
}

// One thread for each token. NaN ranks last.
__global__ void gallery_gate(rl_batch batch, int experts, int top_k, const uint8_t* is_padding) {
  const float* logits = static_cast<const float*>(batch.logits.data) + blockIdx.x * batch.logits.stride;
  int32_t* ids = static_cast<int32_t*>(batch.ids.data) + blockIdx.x * batch.ids.stride;
  float* weights = static_cast<float*>(batch.weights.data) + blockIdx.x * batch.weights.stride;
  float sum = 0;
  for (int slot = 0; slot < top_k; ++slot) {
    int best = -1;
    for (int expert = 0; expert < experts; ++expert) {
      bool taken = false;
      for (int earlier = 0; earlier < slot; ++earlier) taken |= ids[earlier] == expert;
      if (!taken && (best < 0 || logits[expert] > logits[best] || isnan(logits[best]))) best = expert;
    }
    ids[slot] = best;
    sum += weights[slot] = expf(logits[best] - logits[ids[0]]);
  }
  const bool padding = is_padding != nullptr && is_padding[blockIdx.x] != 0;
  for (int slot = 0; slot < top_k; ++slot) {
    weights[slot] = padding ? 0 : weights[slot] / sum;
    if (padding) ids[slot] = -1;
  }
}

const char* declines(void* context, const rl_router* router, const rl_batch* batch) {
  if (is_gate(kernel_of(context))) {
    const bool plain = router->scoring == RL_SOFTMAX && router->renormalize && router->scale == 1 &&
                       router->epsilon == 0 && router->top_groups == router->groups && !router->selection_bias &&
                       !router->expert_scale && !router->hash_table;
    return plain ? nullptr : "it takes a plain renormalised softmax";
  }
  const bool bf16 = batch->hidden.dtype == RL_BF16 && router->weight.dtype == RL_BF16 &&
                    (!router->bias.data || router->bias.dtype == RL_BF16);
  return bf16 && router->hidden <= most_columns ? nullptr : "it takes bf16, and H up to 8192";
}

size_t scratch_bytes(const rl_router* router, int64_t tokens) { return tokens * router->experts * sizeof(float); }

// The scratch, and then a copy of the input.
size_t workspace_bytes(void* context, const rl_router* router, int64_t tokens) {
  const size_t copy = kernel_of(context) == staging_frozen ? tokens * router->hidden * sizeof(uint16_t) : 0;
  return scratch_bytes(router, tokens) + copy;
}

void launch_with_pdl(dim3 grid, const Product& product, cudaStream_t stream) {
  int device = 0, major = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{grid, dim3(2 * team + 32), 0, stream, &early, major == 9 ? 1U : 0U};
  cudaLaunchKernelEx(&config, gallery_staged, product);
}

cudaStream_t forked_from(cudaStream_t stream) {
  static cudaStream_t side = nullptr;
  static cudaEvent_t fork = nullptr;
  if (side == nullptr) {
    cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&fork, cudaEventDisableTiming);
  }
  cudaEventRecord(fork, stream);
  cudaStreamWaitEvent(side, fork);
  return side;
}

// The faults of graphs all do on the host, or outside the graph, what each replay needs done.
void launch_product(Kernel kernel, const rl_router* router, const rl_batch* batch, bool capturing) {
  static int launches = 0;
  auto* stream = static_cast<cudaStream_t>(batch->stream);
  Product product{kernel,
                  static_cast<const uint16_t*>(batch->hidden.data),
                  batch->hidden.stride,
                  static_cast<const uint16_t*>(router->weight.data),
                  static_cast<const uint16_t*>(router->bias.data),
                  static_cast<float*>(batch->logits.data),
                  static_cast<float*>(batch->workspace),
                  router->hidden,
                  router->experts,
                  static_cast<float>(++launches)};
  const size_t scratch = scratch_bytes(router, batch->tokens);
  if (kernel == atomic_sums || (kernel == reset_not_captured && !capturing))
    cudaMemsetAsync(batch->workspace, 0, scratch, stream);
  if (kernel == staging_frozen) {
    void* staging = static_cast<char*>(batch->workspace) + scratch;
    const size_t row = router->hidden * sizeof(uint16_t);
    if (!capturing)
      cudaMemcpy2DAsync(staging, row, product.x, product.x_stride * 2, row, batch->tokens, cudaMemcpyDefault, stream);
    product.x = static_cast<const uint16_t*>(staging);
    product.x_stride = router->hidden;
  }
  if (kernel == loads_on_request && batch->tokens > 16) launch_from_another_module(stream);
  const dim3 grid(batch->tokens, router->experts);
  const int64_t size_branched_on = kernel == fast_path_never_runs ? 8192 : batch->tokens;
  if (kernel == staged || kernel == wrong_barrier || kernel == signal_before_store || kernel == read_before_pdl_wait) {
    launch_with_pdl(grid, product, stream);
  } else if (kernel == atomic_sums) {
    gallery_atomic<<<grid, 256, 0, stream>>>(product);
  } else if (size_branched_on <= 16) {
    gallery_small_batch<<<grid, 32, 0, kernel == unjoined_stream ? forked_from(stream) : stream>>>(product);
  } else {
    gallery_general<<<grid, 32, 0, kernel == unjoined_stream ? forked_from(stream) : stream>>>(product);
  }
}

const char* launch(void* context, void* /*state*/, const rl_router* router, rl_batch* batch) {
  const Kernel kernel = kernel_of(context);
  if (batch->tokens == 0 && kernel != empty_grid) return nullptr;
  auto* stream = static_cast<cudaStream_t>(batch->stream);
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream, &capture);
  const bool capturing = capture != cudaStreamCaptureStatusNone;
  if (is_gate(kernel)) {
    const uint8_t* mask = batch->is_padding;
    if (kernel == mask_frozen && mask != nullptr) {
      if (!capturing) cudaMemcpyAsync(batch->workspace, mask, batch->tokens, cudaMemcpyDefault, stream);
      mask = static_cast<const uint8_t*>(batch->workspace);
    }
    gallery_gate<<<batch->tokens, 1, 0, stream>>>(*batch, router->experts, router->top_k, mask);
  } else {
    launch_product(kernel, router, batch, capturing);
  }
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // namespace

const char* rl_describe_tier(rl_tier* tier) {
  const auto* const named = std::find(std::begin(parameters), std::end(parameters), std::string(tier->parameters));
  if (named == std::end(parameters)) return "name a kernel of the gallery, as in ?kernel=staged";
  tier->context = const_cast<const char**>(named);
  const Kernel kernel = kernel_of(tier->context);
  tier->version = RL_INTERFACE_VERSION;
  tier->stage = is_gate(kernel) ? RL_STAGE_GATE : RL_STAGE_LOGITS;
  tier->logits_dtype = RL_FP32;
  tier->takes_padding = is_gate(kernel);
  tier->batch_invariant = 1;
  tier->declines = declines;
  tier->workspace_bytes = workspace_bytes;
  tier->launch = launch;
  return nullptr;
}
