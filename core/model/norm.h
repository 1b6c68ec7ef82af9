// The residual add and RMSNorm that feed a router, with its tokens, owned on the host (docs/norm.md).
#pragma once

#include "core/tensor/tensors.h"

namespace routerlab {

// With s = x + residual, its result is s / sqrt(mean(s^2) + epsilon) * (gain_offset + gain) * scale.
struct Norm {
  Matrix x;         // [tokens, H]
  Matrix residual;  // as x; absent if nothing is added
  Matrix gain;      // [1, H]
  double epsilon = 0;
  double gain_offset = 0;  // 0 or 1
  double scale = 1;

  explicit operator bool() const { return static_cast<bool>(x); }
  bool operator==(const Norm&) const = default;

  // The same norm, on other tokens.
  Norm on(Matrix other_x, Matrix other_residual) const {
    return {std::move(other_x), std::move(other_residual), gain, epsilon, gain_offset, scale};
  }
  Norm sample(std::span<const int64_t> some) const { return on(gather_rows(x, some), gather_rows(residual, some)); }
};

// Throws bad_input for a setting that no kernel could take. `owner` names the norm in the error.
void validate(const Norm& norm, std::string_view owner);

// "bf16 rows with a residual, bf16 gain of 1 + g, epsilon 1e-06"
std::string describe_norm(const Norm& norm);

}  // namespace routerlab
