#include "stages/norm/info.h"

namespace routerlab {

const StageInfo& norm_info() {
  static const StageInfo info{
      .name = "norm",
      .noun = "norm",
      .steps = {"norm"},
      .value_checks = {checks::norm, checks::residual},
      .tiers = {{gpu_norm_name, TierKind::built_in, "our batch-invariant CUDA kernel for the residual add and RMSNorm"},
                {cpu_norm_name, TierKind::built_in, "the same bits on the CPU"},
                {"torch-norm", TierKind::peer, "the add and RMSNorm in torch, rounded as transformers rounds them"},
                {"sglang-norm", TierKind::peer, "SGLang's fused_add_rmsnorm and rmsnorm"},
                {"flashinfer-norm", TierKind::peer, "FlashInfer's fused_add_rmsnorm and rmsnorm, and Gemma's two"}},
      .baselines = {"flashinfer-norm", "sglang-norm", "torch-norm"},
      .flags = {{"--norm-epsilon", "NUMBER", "Of a synthetic norm (default: 1e-6)"},
                {"--norm-scale", "NUMBER", "A constant factor of its result (default: 1)"},
                {"--norm-dtype", "TYPE", "Of its rows: bf16, fp16 or fp32 (default: the hidden states')"},
                {"--gain-dtype", "TYPE", "Of its gain (default: the rows')"},
                {"--gain-offset", "0|1", "1 for a gain of 1 + g (default: 0)"},
                {"--norm-of", "sum|x", "x for a norm without a residual (default: sum, of x and the residual)"}},
      .arguments = "x,residual,gain",
      .measured = "x"};
  return info;
}

}  // namespace routerlab
