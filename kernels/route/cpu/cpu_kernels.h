// Router kernels for the CPU. Each gives a token the same bits at every batch size and thread count.
#pragma once

#include <vector>

#include "core/model/router_spec.h"

namespace routerlab::kernels {

// fp32 logits, vectorised and threaded.
class CpuLogits {
 public:
  explicit CpuLogits(const RouterView& router);
  void run(const View& hidden, const View& logits) const;

 private:
  int experts_;
  int64_t padded_hidden_;
  std::vector<float> weight_;  // widened, and padded with zeros to whole tiles
  std::vector<float> bias_;
};

// The bits of the GPU's gate. `ids` is int32 and `weights` is fp32.
void cpu_gate(const RouterView& router, const View& logits, const TokenInputs& tokens, const View& ids,
              const View& weights);

}  // namespace routerlab::kernels
