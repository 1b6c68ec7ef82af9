#include "stages/experts/info.h"

namespace routerlab {

const StageInfo& experts_info() {
  static const StageInfo info{
      .name = "experts",
      .noun = "experts",
      .steps = {"experts"},
      .value_checks = {checks::experts},
      .tiers = {{cpu_experts_name, TierKind::built_in, "plain loops in fp32 on the CPU, for either type"},
                {"vllm-ogs", TierKind::peer, "vLLM's gpt-oss path: triton_kernels' matmul_ogs on MXFP4"},
                {"sglang-marlin", TierKind::peer, "SGLang's Marlin on MXFP4"},
                {"torch-grouped", TierKind::peer, "torch's grouped GEMM, on weights in bf16"}},
      .baselines = {"vllm-ogs", "sglang-marlin", "torch-grouped"},
      .flags = {{"--expert-dtype", "bf16|mxfp4", "Of synthetic experts (default: mxfp4 for gpt-oss, else bf16)"},
                {"--intermediate", "N", "Their intermediate size (default: the model's)"},
                {"--activation", "NAME",
                 "Theirs: silu, or gpt-oss's clamped-swiglu with biases (default: the model's)"},
                {"--experts-from", "FILE", "Take the experts of this fixture"},
                {"--judged-rows", "N", "Tokens to judge, beside those at each expert's and tile's edges"}},
      .arguments = "x,ids,weights,w13,w2",
      .measured = "out",
      .recorded_datasets = "experts_out, with expert_ids and expert_weights"};
  return info;
}

}  // namespace routerlab
