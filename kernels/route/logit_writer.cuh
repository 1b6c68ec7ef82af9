// The last steps of one logit: the bias, the rounding and the store.
#pragma once

#include "kernels/common/elements.cuh"
#include "kernels/common/ptx.cuh"
#include "kernels/route/operands.h"

namespace routerlab::kernels {

__device__ __forceinline__ float bias_of(const LogitsOutput& output, int expert, bool exists) {
  const bool has_bias = output.bias != nullptr && exists;
  return widen_element(has_bias ? fetch_early(output.bias, output.bias_dtype, expert) : 0, output.bias_dtype);
}

// Made before the PDL wait, so that no address is worked out after it.
class LogitWriter {
 public:
  LogitWriter() = default;
  __device__ __forceinline__ LogitWriter(const LogitsOutput& output, int token, int expert, bool exists)
      : address_(ptx::computed_now(exists && output.data != nullptr
                                       ? static_cast<std::byte*>(output.data) +
                                             (token * output.stride + expert) * size_of(output.dtype)
                                       : nullptr)),
        bias_(output.bias != nullptr && exists ? fetch_early(output.bias, output.bias_dtype, expert) : 0) {}

  // Waits for the bias to arrive, which is best done while something slower is on its way too.
  __device__ __forceinline__ void widen_bias(const LogitsOutput& output) {
    bias_ = ptx::computed_now(__float_as_int(widen_element(bias_, output.bias_dtype)));
  }

  __device__ __forceinline__ float with_bias(float sum) const { return sum + __uint_as_float(bias_); }

  __device__ __forceinline__ void write(const LogitsOutput& output, float logit) const {
    if (address_ == nullptr) return;
    __builtin_assume(__isGlobal(address_));
    store_element(address_, output.dtype, 0, logit);
  }

 private:
  std::byte* address_;
  uint32_t bias_;
};

}  // namespace routerlab::kernels
