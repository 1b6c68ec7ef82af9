// Awkward inputs of the norm, on the CPU and in guarded buffers on the GPU.
#pragma once

#include "kernels/norm/cpu_norm.h"
#include "tests/cpp/catch.h"
#include "tests/gpu/device.h"

namespace routerlab::testing {

using kernels::NormProblem;

struct NormShape {
  DType type, gain_type;
  int64_t tokens, hidden;
  bool adds = true;
};

struct NormCase {
  Matrix x, residual, gain;
  float epsilon = 0, gain_offset = 0, scale = 1;

  NormProblem on(const View& own_x, const View& own_residual, const View& own_gain) const {
    return {own_x, residual ? own_residual : View{}, own_gain, epsilon, gain_offset, scale};
  }

  NormCase after_cpu() const {
    NormCase after = *this;
    kernels::cpu_norm(on(after.x.view(), after.residual.view(), after.gain.view()));
    return after;
  }
};

// Rows differ in scale. In the first few, the spread of magnitudes makes any other order of additions show.
inline float draw_element(DType type, int64_t row, Random& random) {
  switch (row % 8) {
    case 3:
      return pick(random, {0.0F, -0.0F, -0.0F, random.bell()});
    case 4:  // near the least normal number
      return std::ldexp(random.bell(), min_normal_exponent(type));
    case 5:  // sums overflow in fp16, and squares in the others
      return random.bell() * (type == DType::fp16 ? 18000.0F : 1e19F);
    case 6:
      return random.below(1000) == 0 ? pick(random, {NAN, INFINITY, -INFINITY}) : random.bell();
    case 7:
      return -0.0F;
    default:
      return std::ldexp(random.bell(), static_cast<int>(random.below(10)) - 4 * static_cast<int>(row % 8));
  }
}

inline NormCase random_case(const NormShape& shape, Random& random) {
  const auto rows = [&] {
    return matrix_of(shape.type, shape.tokens, shape.hidden,
                     [&](int64_t row, int64_t) { return draw_element(shape.type, row, random); });
  };
  return {rows(),
          shape.adds ? rows() : Matrix(),
          matrix_of(shape.gain_type, 1, shape.hidden, [&](int64_t, int64_t) { return random.bell(); }),
          pick(random, {1e-5F, 1e-6F, 0.0F}),
          pick(random, {0.0F, 1.0F}),
          pick(random, {1.0F, 0.0188F})};
}

struct NormLayouts {
  Layout x, residual, gain;
};

struct DeviceNorm {
  explicit DeviceNorm(const NormCase& given, const NormLayouts& layouts = {})
      : x(given.x, layouts.x),
        residual(given.residual, layouts.residual),
        gain(given.gain, layouts.gain),
        problem(given.on(x.view(), residual.view(), gain.view())) {}

  // Each download also throws if a byte outside the rows was written.
  void require_equal(const NormCase& wanted) const {
    CUDA_OK(cudaDeviceSynchronize());
    if (wanted.residual) REQUIRE(differences(residual.download(), wanted.residual) == "");
    REQUIRE(differences(x.download(), wanted.x) == "");
    REQUIRE(differences(gain.download(), wanted.gain) == "");
  }

  DeviceMatrix x, residual, gain;
  NormProblem problem;
};

}  // namespace routerlab::testing
