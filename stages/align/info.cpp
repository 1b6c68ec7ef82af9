#include "stages/align/info.h"

namespace routerlab {

const StageInfo& align_info() {
  static const StageInfo info{
      .name = align_step,
      .noun = "alignment",
      .steps = {align_step, gate_align_step},
      .value_checks = {checks::routing, checks::weights, checks::tables, checks::unused, checks::replay, checks::order},
      .tiers = {{gpu_align_name, TierKind::built_in, "our CUDA kernel for all five tables, in the stable order"},
                {cpu_align_name, TierKind::built_in, "the same tables on the CPU"},
                {"vllm-align", TierKind::peer, "vLLM's moe_align_block_size"},
                {"sglang-align", TierKind::peer, "SGLang's moe_align_block_size, with the kernel that it picks"},
                {"ogs-align", TierKind::peer, "the padded tables of matmul_ogs, as vLLM makes them from ids"},
                {"ogs-gate-align", TierKind::peer, "triton_kernels' routing: top-k and those tables, from logits"}},
      .baselines = {"vllm-align", "sglang-align"},
      .flags = {{"--block-size", "LIST", "Rows in a block of the expert kernel (default: 16)"},
                {"--ep", "LIST", "Numbers of expert-parallel ranks. Over 1, tiers get an expert map (default: 1)"},
                {"--placement", "LIST", "contiguous, round-robin (default: both; in a profile, contiguous)"},
                {"--routing", "SOURCE", "Of the ids: reference (the default) or recorded:NAME"},
                {"--logits-dtype", "TYPE", "bf16, fp16 or fp32, for the tiers that cover the gate (default: fp32)"}},
      .arguments = "ids,expert_map",
      .per_token = false};
  return info;
}

}  // namespace routerlab
