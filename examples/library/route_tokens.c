/* Routes a few tokens on the CPU. If there is a GPU, routes them there too and compares the bits. */
#include <routerlab/route.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKENS = 3, HIDDEN = 256, EXPERTS = 16, TOP_K = 2 };

/* Every array in one block, so that one copy takes them all to the GPU. */
typedef struct {
  uint16_t hidden[TOKENS][HIDDEN];
  uint16_t weight[EXPERTS][HIDDEN];
  int32_t ids[TOKENS][TOP_K];
  float weights[TOKENS][TOP_K];
} Arrays;

static void require(const char* error) {
  if (!error) return;
  fprintf(stderr, "error: %s\n", error);
  exit(1);
}

static uint16_t bf16(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (uint16_t)(bits >> 16);
}

static rl_router router_in(Arrays* arrays) {
  return (rl_router){.hidden = HIDDEN,
                     .experts = EXPERTS,
                     .top_k = TOP_K,
                     .scoring = RL_SOFTMAX,
                     .renormalize = 1,
                     .scale = 1,
                     .groups = 1,
                     .top_groups = 1,
                     .weight = {arrays->weight, RL_BF16, EXPERTS, HIDDEN, HIDDEN}};
}

static rl_route_call call_in(Arrays* arrays) {
  return (rl_route_call){.hidden = {arrays->hidden, RL_BF16, TOKENS, HIDDEN, HIDDEN},
                         .ids = {arrays->ids, RL_INT32, TOKENS, TOP_K, TOP_K},
                         .weights = {arrays->weights, RL_FP32, TOKENS, TOP_K, TOP_K}};
}

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>

static void require_cuda(cudaError_t status) { require(status == cudaSuccess ? NULL : cudaGetErrorString(status)); }

/* Returns whether there was a GPU to do it. */
static int route_on_gpu(Arrays* host) {
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) return 0;
  void* device = NULL;
  require_cuda(cudaMalloc(&device, sizeof *host));
  require_cuda(cudaMemcpy(device, host, sizeof *host, cudaMemcpyHostToDevice));
  const rl_router router = router_in(device);
  rl_route_call call = call_in(device);

  require(rl_route_workspace_bytes(&router, RL_BF16, TOKENS, &call.workspace_bytes));
  require_cuda(cudaMalloc(&call.workspace, call.workspace_bytes));
  require_cuda(cudaMemset(call.workspace, 0, call.workspace_bytes));
  require(rl_route(&router, &call));

  require_cuda(cudaMemcpy(host, device, sizeof *host, cudaMemcpyDeviceToHost));
  require_cuda(cudaFree(call.workspace));
  require_cuda(cudaFree(device));
  return 1;
}
#else
static int route_on_gpu(Arrays* host) {
  (void)host;
  return 0;
}
#endif

int main(void) {
  /* Expert e reads every 16th column from e. Token t gives expert t a logit of 2, and expert t + 8 a logit of 1. */
  static Arrays on_cpu, on_gpu;
  for (int column = 0; column < HIDDEN; ++column) {
    const int expert = column % EXPERTS;
    on_cpu.weight[expert][column] = bf16(0.0625F);
    if (expert % 8 < TOKENS) on_cpu.hidden[expert % 8][column] = bf16(expert < 8 ? 2 : 1);
  }
  on_gpu = on_cpu;

  const rl_router router = router_in(&on_cpu);
  const rl_route_call call = call_in(&on_cpu);
  require(rl_route_on_cpu(&router, &call));
  for (int t = 0; t < TOKENS; ++t) {
    printf("token %d: expert %d (%.3f), expert %d (%.3f)\n", t, on_cpu.ids[t][0], on_cpu.weights[t][0],
           on_cpu.ids[t][1], on_cpu.weights[t][1]);
  }

  if (!route_on_gpu(&on_gpu)) return puts("no GPU to compare with") < 0;
  require(memcmp(&on_cpu, &on_gpu, sizeof on_cpu) == 0 ? NULL : "the GPU gives other bits");
  return puts("the GPU gives the same bits") < 0;
}
