#include "core/model/experts.h"

#include <algorithm>

#include "core/support/names.h"

namespace routerlab {
namespace {

// The two values of each byte.
constexpr auto e2m1_pairs = [] {
  constexpr std::array<float, 8> sizes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  const auto value = [&](unsigned code) { return (code & 8U) != 0 ? -sizes[code & 7U] : sizes[code & 7U]; };
  std::array<std::array<float, 2>, 256> pairs{};
  for (unsigned byte = 0; byte < 256; ++byte) pairs[byte] = {value(byte & 15U), value(byte >> 4)};
  return pairs;
}();

template <class Change>
Experts with_each_matrix(Experts experts, int count, Change change) {
  experts.spec.experts = count;
  for (Projection* one : {&experts.w13, &experts.w2}) {
    for (Matrix* matrix : {&one->values, &one->scales, &one->bias}) {
      if (*matrix) *matrix = change(*matrix);
    }
  }
  return experts;
}

}  // namespace

void Projection::read_row(int64_t expert, int64_t row, float* target) const {
  if (!scales) {
    const uint16_t* bits = values.row<uint16_t>(expert).data() + row * columns;
    std::transform(bits, bits + columns, target, bf16_to_float);
    return;
  }
  const uint8_t* codes = values.row<uint8_t>(expert).data() + row * columns / 2;
  for (const uint8_t exponent :
       scales.row<uint8_t>(expert).subspan(row * columns / mxfp4_block, columns / mxfp4_block)) {
    const float scale = exponent == 0 ? 0x1p-127F : float_from_bits(uint32_t{exponent} << 23);
    for (int64_t i = 0; i < mxfp4_block; i += 2) memcpy(target + i, e2m1_pairs[*codes++].data(), 2 * sizeof(float));
    for (int i = 0; i < mxfp4_block; ++i) *target++ *= scale;
  }
}

Experts Experts::blank(const ExpertsSpec& spec) {
  const auto projection = [&](int64_t rows, int64_t columns, bool has_bias) {
    const auto matrix = [&](DType dtype, int64_t count) { return Matrix::shared(dtype, spec.experts, count); };
    return Projection{rows, columns,
                      spec.is_packed() ? matrix(DType::uint8, rows * columns / 2) : matrix(DType::bf16, rows * columns),
                      spec.is_packed() ? matrix(DType::uint8, rows * columns / mxfp4_block) : Matrix(),
                      has_bias ? matrix(DType::fp32, rows) : Matrix()};
  };
  return {spec, projection(int64_t{2} * spec.intermediate, spec.hidden, spec.has_w13_bias),
          projection(spec.hidden, spec.intermediate, spec.has_w2_bias)};
}

Experts Experts::run(int first, int count) const {
  return with_each_matrix(*this, count, [&](const Matrix& all) { return all.run_of_rows(first, count); });
}

Experts Experts::gathered(std::span<const int64_t> some) const {
  return with_each_matrix(*this, static_cast<int>(some.size()), [&](const Matrix& all) {
    Matrix chosen = Matrix::shared(all.dtype(), std::ssize(some), all.columns());
    for (int64_t i = 0; i < chosen.rows(); ++i) std::ranges::copy(all.row_bytes(some[i]), chosen.view().row(i));
    return chosen;
  });
}

void validate(const ExpertsSpec& spec, std::string_view owner) {
  if (spec.intermediate < 1 || spec.intermediate > max_intermediate) {
    throw bad_input("the intermediate size of {} is {}: it must be from 1 to {}", owner, spec.intermediate,
                    max_intermediate);
  }
  if (spec.is_packed() && (spec.hidden % mxfp4_block != 0 || spec.intermediate % mxfp4_block != 0)) {
    throw bad_input("{} have H {} and I {}, and MXFP4 needs multiples of {}: change those, or use bf16", owner,
                    spec.hidden, spec.intermediate, mxfp4_block);
  }
  if (spec.activation == Activation::clamped_swiglu &&
      !(spec.alpha > 0 && spec.alpha <= 100 && spec.limit > 0 && spec.limit <= 1e4)) {
    throw bad_input("{} have alpha {} and limit {}: both must be above 0, and at most 100 and 10,000", owner,
                    spec.alpha, spec.limit);
  }
  if (const int64_t bytes = spec.experts * spec.bytes_of_one(); bytes > max_expert_bytes) {
    throw bad_input("{} take {:.1f} GiB, and the limit is {} GiB: use {}fewer experts or a smaller intermediate size",
                    owner, std::ldexp(static_cast<double>(bytes), -30), max_expert_bytes >> 30,
                    spec.is_packed() ? "" : "MXFP4, ");
  }
}

std::string describe_experts(const ExpertsSpec& spec) {
  return fmt::format("{}, I {}, {}{}{}", counted(spec.experts, name_of(spec.dtype) + " expert"), spec.intermediate,
                     spec.activation == Activation::silu
                         ? "SiLU"
                         : fmt::format("clamped SwiGLU (alpha {:g}, limit {:g})", spec.alpha, spec.limit),
                     spec.interleaved ? ", interleaved" : "", spec.has_w13_bias || spec.has_w2_bias ? ", biases" : "");
}

}  // namespace routerlab
