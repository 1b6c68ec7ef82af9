// The two ends of a logits kernel, as its parameters hold them.
#pragma once

#include "core/model/router_spec.h"
#include "kernels/route/order/canonical_order.h"

namespace routerlab::kernels {

// What the first loads need comes first, in one line of the constant cache.
struct Operands {
  const void* weight;
  int64_t weight_stride;
  int tokens, experts, columns, slices_per_part;
  const uint16_t* hidden;
  int64_t hidden_stride;
  bool fp16, router_may_change;

  Operands(const RouterView& router, const View& states)
      : weight(router.weight.data),
        weight_stride(router.weight.stride),
        tokens(static_cast<int>(states.rows)),
        experts(router.spec.experts),
        columns(router.spec.hidden),
        slices_per_part(canonical::slices_per_part(columns)),
        hidden(states.row<uint16_t>(0)),
        hidden_stride(states.stride),
        fp16(states.dtype == DType::fp16),
        router_may_change(router.may_change) {}
};

// Whether every row can be read in whole pieces of 16 bytes.
inline bool rows_aligned(const RouterView& router, const View& hidden) {
  return router.spec.hidden % 8 == 0 && hidden.rows_aligned_to(16) && router.weight.rows_aligned_to(16);
}

struct LogitsOutput {
  void* data;  // null when they are not wanted
  const void* bias;
  int64_t stride;
  DType dtype, bias_dtype;
  bool router_may_change;

  LogitsOutput(const RouterView& router, const View& logits)
      : data(logits.data),
        bias(router.bias.data),
        stride(logits.stride),
        dtype(logits ? logits.dtype : DType::fp32),
        bias_dtype(router.bias.dtype),
        router_may_change(router.may_change) {}
};

// Sums of parts on their way to another block: for each token and chunk of 32 experts, a line of 32 floats a part.
struct PartSums {
  static constexpr int line = 32;

  float* data;
  int chunks;
  int count = canonical::parts;  // of lines in use. The first may hold several parts, already added.

  PartSums(void* memory, int experts) : data(static_cast<float*>(memory)), chunks((experts + line - 1) / line) {}

  // The four experts in 16 that one lane of wgmma holds lie together, for wider stores.
  static ROUTERLAB_HOST_DEVICE constexpr uint32_t place_in_line(uint32_t expert) {
    return (expert & 17) | (expert & 6) << 1 | (expert & 8) >> 2;
  }

  ROUTERLAB_HOST_DEVICE int token_floats() const { return chunks * canonical::parts * line; }
  ROUTERLAB_HOST_DEVICE float* at(int token, int part, uint32_t expert) const {
    return data + (token * token_floats() + (expert / line * canonical::parts + part) * line + place_in_line(expert));
  }
};

}  // namespace routerlab::kernels
