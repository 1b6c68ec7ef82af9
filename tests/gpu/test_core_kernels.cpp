// The kernels on CUDA cores. Tests tagged [small] are quick enough for compute-sanitizer.
#include "fixtures/synthesize.h"
#include "kernels/route/cores/core_logits.h"
#include "kernels/route/cores/gemv.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/extreme_values.h"
#include "tests/gpu/device.h"
#include "tests/gpu/late_producer.h"

namespace routerlab::testing {
namespace {

using Launcher = decltype(&kernels::gemv);

struct CoreLayouts {
  Layout hidden, weight, logits;
};

constexpr CoreLayouts core_layouts[] = {
    {.hidden = {192, 0}, .weight = {8, 8}, .logits = {3, 0}}, {.hidden = {1, 0}, .logits = {0, 1}}, {.weight = {0, 1}}};

Fixture synthetic(int hidden, int experts, DType input, DType weight, int64_t tokens) {
  const RouterSpec spec{.hidden = hidden,
                        .experts = experts,
                        .input_dtype = input,
                        .weight_dtype = weight,
                        .bias_dtype = float_types[hidden % 3],
                        .has_bias = experts % 2 == 1};
  return synthesize({"test", spec}, tokens, hidden + experts);
}

class Bench {
 public:
  Bench(Launcher launcher, const Fixture& fixture, const CoreLayouts& layouts = {})
      : launcher_(launcher),
        router_(fixture.router, fixture.spec(), layouts.weight),
        hidden_(fixture.tokens.hidden, layouts.hidden),
        logits_layout_(layouts.logits) {}

  Matrix run(int64_t rows, DType type = DType::fp32) const {
    const DeviceMatrix logits(type, rows, router_.view.spec.experts, logits_layout_);
    CUDA_OK(launcher_(router_.view, hidden_.view().slice(0, rows), logits.view(), {.pdl = rows % 2 == 1}));
    return logits.download();
  }

 private:
  Launcher launcher_;
  DeviceRouter router_;
  DeviceMatrix hidden_;
  Layout logits_layout_;
};

Matrix on_cpu(const Fixture& fixture) {
  Matrix logits(DType::fp32, fixture.tokens.count(), fixture.spec().experts);
  kernels::CpuLogits(host_view(fixture.router, fixture.spec())).run(fixture.tokens.hidden.view(), logits.view());
  return logits;
}

// In units of 2^-24 times the sum of the terms' magnitudes.
double worst_error(const Fixture& fixture, const Matrix& logits) {
  const RouterSpec spec = fixture.spec();
  const std::vector<float> bias = spec.has_bias ? fixture.router.bias.floats() : std::vector<float>(spec.experts);
  const std::vector<float> x = fixture.tokens.hidden.floats();
  const std::vector<float> w = fixture.router.weight.floats();
  double worst = 0;
  for (int64_t token = 0; token < logits.rows(); ++token) {
    for (int64_t expert = 0; expert < spec.experts; ++expert) {
      double exact = bias[expert];
      double magnitude = std::fabs(exact);
      for (int i = 0; i < spec.hidden; ++i) {
        const double product = double{x[token * spec.hidden + i]} * w[expert * spec.hidden + i];
        exact += product;
        magnitude += std::fabs(product);
      }
      const double error = std::fabs(logits.row<float>(token)[expert] - exact);
      if (std::isnan(error)) return INFINITY;
      if (error > 0) worst = std::max(worst, error / (0x1p-24 * magnitude));
    }
  }
  return worst;
}

template <class Test>
void for_each_pair_of_types(Test test) {
  for (const DType input : float_types) {
    for (const DType weight : float_types) {
      INFO(name_of(input) << " states, " << name_of(weight) << " weights");
      test(input, weight);
    }
  }
}

TEST_CASE("core_logits gives the CPU's bits for any types, layout and batch size", "[core]") {
  for_each_pair_of_types([](DType input, DType weight) {
    for (const auto& [hidden, experts] : {std::pair{1, 1}, {100, 65}, {768, 8}, {65536, 3}}) {
      INFO("H " << hidden);
      const Fixture fixture = synthetic(hidden, experts, input, weight, 70);
      const Matrix wanted = on_cpu(fixture);
      const Bench dense(kernels::core_logits, fixture);
      for (const int rows : {0, 1, 5, 70}) CHECK(differences(dense.run(rows), wanted.first_rows(rows)) == "");
      for (int i = 0; i < 3; ++i) {
        const Matrix logits = Bench(kernels::core_logits, fixture, core_layouts[i]).run(70, float_types[i]);
        CHECK(differences(logits, wanted.converted(float_types[i])) == "");
      }
    }
  });
}

TEST_CASE("core_logits gives the CPU's bits on subnormals, overflow and NaN", "[core][small]") {
  Random random(1);
  for_each_pair_of_types([&](DType input, DType weight) {
    const Fixture fixture{.router = {.weight = extreme_matrix(weight, 41, 70, random)},
                          .tokens = {.hidden = extreme_matrix(input, 41, 70, random)}};
    CHECK(differences(Bench(kernels::core_logits, fixture).run(41), on_cpu(fixture)) == "");
  });
}

void check_gemv(int hidden, int experts, DType input, DType weight) {
  if (!kernels::gemv_takes(input, weight)) return;
  INFO("H " << hidden << ", E " << experts);
  const int most = kernels::max_gemv_tokens(weight);
  const Fixture fixture = synthetic(hidden, experts, input, weight, most);
  const Bench dense(kernels::gemv, fixture);
  const Matrix wanted = dense.run(most);
  // A term passes through at most 8 + 3 + 5 + 8 + 2 roundings.
  CHECK(worst_error(fixture, wanted) <= 26);
  for (int rows = 0; rows < most; ++rows) CHECK(differences(dense.run(rows), wanted.first_rows(rows)) == "");
  for (int i = 0; i < 3; ++i) {
    const Matrix logits = Bench(kernels::gemv, fixture, core_layouts[i]).run(most - i, float_types[i]);
    CHECK(differences(logits, wanted.first_rows(most - i).converted(float_types[i])) == "");
  }
}

TEST_CASE("gemv is accurate, and keeps its bits at every batch size and layout", "[gemv]") {
  for_each_pair_of_types([](DType input, DType weight) {
    for (const auto& [hidden, experts] :
         {std::pair{1, 1}, {8, 1024}, {100, 65}, {2880, 33}, {7168, 384}, {kernels::max_gemv_hidden, 7}}) {
      check_gemv(hidden, experts, input, weight);
    }
  });
}

TEST_CASE("gemv stays within its buffers", "[gemv][small]") {
  for (const DType weight : {DType::bf16, DType::fp32}) check_gemv(1032, 3, DType::bf16, weight);
}

TEST_CASE("gemv keeps a token's NaN out of the other tokens", "[gemv]") {
  Fixture fixture = synthetic(2880, 33, DType::bf16, DType::bf16, 13);
  Matrix wanted = Bench(kernels::gemv, fixture).run(13);
  write_element(fixture.tokens.hidden.view(), 6, 200, NAN);
  for (float& logit : wanted.row<float>(6)) logit = NAN;
  CHECK(differences(Bench(kernels::gemv, fixture).run(13), wanted) == "");
}

TEST_CASE("gemv refuses what it cannot compute", "[gemv][small]") {
  const auto gemv = [](int hidden, DType weight, int rows) {
    return Bench(kernels::gemv, synthetic(hidden, 2, DType::bf16, weight, rows)).run(rows);
  };
  CHECK_THROWS_WITH(gemv(64, DType::bf16, 17), ContainsSubstring("cudaErrorInvalidValue"));
  CHECK_THROWS_WITH(gemv(64, DType::fp32, 33), ContainsSubstring("cudaErrorInvalidValue"));
  CHECK_THROWS_WITH(gemv(64, DType::fp16, 1), ContainsSubstring("cudaErrorInvalidValue"));
  CHECK_THROWS_WITH(gemv(kernels::max_gemv_hidden + 8, DType::bf16, 1), ContainsSubstring("cudaErrorInvalidValue"));
}

TEST_CASE("gemv and core_logits wait for the kernel that writes their input", "[gemv][core]") {
  const Fixture fixture = synthetic(2880, 33, DType::bf16, DType::bf16, 3);
  const DeviceRouter router(fixture.router, fixture.spec());
  const DeviceMatrix source(fixture.tokens.hidden);
  for (const Launcher launcher : {kernels::gemv, kernels::core_logits}) {
    const Matrix wanted = Bench(launcher, fixture).run(3);
    const DeviceMatrix hidden(DType::bf16, 3, 2880, {}, DeviceMatrix::nan_byte);
    const DeviceMatrix logits(DType::fp32, 3, 33);
    CUDA_OK(copy_late(source.view(), hidden.view(), nullptr));
    CUDA_OK(launcher(router.view, hidden.view(), logits.view(), {}));
    CHECK(differences(logits.download(), wanted) == "");
  }
}

}  // namespace
}  // namespace routerlab::testing
