#include "stages/layout/info.h"

namespace routerlab {

const StageInfo& layout_info() {
  static const StageInfo info{
      .name = "layout",
      .noun = "layout",
      .steps = {"layout", "dispatch", "combine"},
      .value_checks = {checks::tables, checks::tokens, checks::replay, checks::padding, checks::round_trip,
                       checks::rank_invariance},
      .tiers = {{gpu_layout_name, TierKind::built_in, "our CUDA kernels for layout, dispatch and combine"},
                {cpu_layout_name, TierKind::built_in, "the same bits on the CPU"},
                {"torch-layout", TierKind::peer, "the five tables of matmul_ogs, in torch"},
                {"torch-sort", TierKind::peer, "only torch's stable argsort, scatter_add_ and cumsum; it takes no -1"}},
      .flags = {{"--ep", "LIST", "Numbers of expert-parallel ranks (default: 8)"},
                {"--dp", "N", "How many of the ranks hold tokens (default: all)"},
                {"--placement", "LIST", "contiguous, round-robin (default: both; in a profile, contiguous)"},
                {"--backend", "NAME",
                 "Pad rows for deepep-ht (the default), deepep-ll, multiple-of-128, multiple-of-256 or none"},
                {"--activation-dtype", "TYPE",
                 "Of the rows that are sent: bf16, fp16 or fp32 (default: the hidden states')"},
                {"--routing", "SOURCE", "Of the ids and weights: reference (the default) or recorded:NAME"}},
      .arguments = "ids,weights",
      .per_token = false};
  return info;
}

}  // namespace routerlab
