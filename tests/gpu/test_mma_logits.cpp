// Tests tagged [small] are quick enough for compute-sanitizer.
#include "fixtures/synthesize.h"
#include "kernels/cpu/tensor_core_model.h"
#include "kernels/cuda/mma_logits.h"
#include "tests/cpp/catch.h"
#include "tests/gpu/device.h"

namespace routerlab::testing {
namespace {

using kernels::MmaTiling;

Fixture synthetic(int hidden, int experts, DType type, int64_t tokens, std::optional<DType> bias) {
  const RouterSpec spec{.hidden = hidden,
                        .experts = experts,
                        .input_dtype = type,
                        .weight_dtype = type,
                        .bias_dtype = bias.value_or(type),
                        .has_bias = bias.has_value()};
  return synthesize({"test", spec}, tokens, hidden + experts);
}

struct Layouts {
  Layout hidden, weight, logits;
};

class MmaBench {
 public:
  explicit MmaBench(const Fixture& fixture, const Layouts& layouts = {})
      : spec_(fixture.spec()),
        router_(fixture.router, spec_, layouts.weight),
        hidden_(fixture.tokens.hidden, layouts.hidden),
        logits_layout_(layouts.logits) {}

  Matrix by_chosen_tiling() const {
    const int64_t rows = hidden_.view().rows;
    return run(kernels::choose_mma_tiling(spec_, rows), DeviceMatrix(DType::fp32, rows, spec_.experts), true);
  }

  // `wanted` gives the batch size and the logits' type.
  void require_from_every_tiling(const Matrix& wanted, bool pdl = true) const {
    const DeviceMatrix logits(wanted.dtype(), wanted.rows(), spec_.experts, logits_layout_);
    const std::vector<MmaTiling> tilings = kernels::mma_tilings(spec_);
    REQUIRE_FALSE(tilings.empty());
    std::string faulty;
    std::string first_fault;
    for (const MmaTiling& tiling : tilings) {
      const std::string name = fmt::format("{}x{}/{} ", tiling.experts, tiling.tokens, tiling.split);
      INFO("M " << wanted.rows() << ", " << name_of(wanted.dtype()) << " logits, experts x tokens / split " << name);
      const std::string fault = differences(run(tiling, logits, pdl), wanted);
      if (!fault.empty()) faulty += name;
      if (first_fault.empty()) first_fault = fault;
    }
    INFO("M " << wanted.rows() << ", " << name_of(wanted.dtype()) << " logits; the first of these: " << first_fault);
    REQUIRE(faulty == "");
  }

 private:
  Matrix run(const MmaTiling& tiling, const DeviceMatrix& logits, bool pdl) const {
    Matrix result;
    // Inside an assertion, so that Catch2 prints the case beside a CUDA error.
    REQUIRE_NOTHROW([&] {
      logits.refill();
      CUDA_OK(kernels::mma_logits(router_.view, hidden_.view().slice(0, logits.view().rows), logits.view(), tiling,
                                  {.pdl = pdl}));
      result = logits.download();
    }());
    return result;
  }

  RouterSpec spec_;
  DeviceRouter router_;
  DeviceMatrix hidden_;
  Layout logits_layout_;
};

bool is_hopper() {
  int major = 0;
  CUDA_OK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
  return major == 9;
}

// Calls visit(token, expert, x, w, bias) for the corners and for as many other logits as a CPU gets through quickly.
template <class Visit>
void sample_logits(const Fixture& fixture, Visit visit) {
  const RouterSpec spec = fixture.spec();
  const int64_t count = fixture.tokens.count() * spec.experts;
  const int64_t samples = std::min({count, int64_t{2000}, int64_t{1000000} / spec.hidden});
  const std::vector<float> bias = spec.has_bias ? fixture.router.bias.floats() : std::vector<float>(spec.experts);
  Random random(1);
  for (int64_t i = 0; i < samples; ++i) {
    const int64_t logit = samples == count || i == 0 ? i : i == 1 ? count - 1 : random.below(count);
    const int64_t token = logit / spec.experts;
    const int64_t expert = logit % spec.experts;
    visit(token, expert, fixture.tokens.hidden.floats(token), fixture.router.weight.floats(expert), bias[expert]);
  }
}

void check_against_model(const Fixture& fixture, const Matrix& logits) {
  const RouterSpec spec = fixture.spec();
  Matrix modelled = logits;
  sample_logits(fixture, [&](int64_t token, int64_t expert, const auto& x, const auto& w, float bias) {
    modelled.row<float>(token)[expert] =
        kernels::canonical_dot(kernels::hopper_tensor_core, spec.input_dtype, x.data(), w.data(), spec.hidden) + bias;
  });
  CHECK(differences(logits, modelled) == "");
}

// Holds on any GPU, so that tilings cannot pass by being wrong alike.
void check_against_fp64(const Fixture& fixture, const Matrix& logits) {
  std::string fault;
  sample_logits(fixture, [&](int64_t token, int64_t expert, const auto& x, const auto& w, float bias) {
    double exact = bias;
    double magnitude = std::fabs(bias);
    for (size_t i = 0; i < x.size(); ++i) {
      exact += double{x[i]} * w[i];
      magnitude += std::fabs(double{x[i]} * w[i]);
    }
    const float got = logits.row<float>(token)[expert];
    if (std::fabs(got - exact) <= 32 * 0x1p-24 * magnitude || !fault.empty()) return;
    fault = fmt::format("[{}, {}] is {}, not {}", token, expert, got, exact);
  });
  CHECK(fault == "");
}

TEST_CASE("mma gives the canonical bits from every tiling at every batch size", "[mma]") {
  if (!is_hopper()) WARN("skipped the comparison with the CPU's model, which is of Hopper's tensor cores");
  for (const int hidden : {1, 8, 100, 1000, 2880, 7168, 65536}) {
    for (const int experts : {1, 7, 65, 128, 1024}) {
      for (const DType type : {DType::bf16, DType::fp16}) {
        DYNAMIC_SECTION("H " << hidden << ", E " << experts << ", " << name_of(type)) {
          const Fixture fixture =
              synthetic(hidden, experts, type, 300, experts == 65 ? std::nullopt : std::optional(type));
          const MmaBench bench(fixture);
          const Matrix logits = bench.by_chosen_tiling();
          check_against_fp64(fixture, logits);
          if (is_hopper()) check_against_model(fixture, logits);
          for (const int rows : {0, 1, 3, 17, 33, 300}) bench.require_from_every_tiling(logits.first_rows(rows));
        }
      }
    }
  }
}

TEST_CASE("mma keeps its bits under any stride and alignment, and rounds once", "[mma]") {
  const std::vector<std::pair<const char*, Layouts>> arrangements = {
      {"aligned gaps", {.hidden = {192, 0}, .weight = {8, 0}, .logits = {3, 0}}},
      {"bases on 16 bytes only", {.hidden = {8, 8}, .weight = {0, 8}, .logits = {0, 1}}},
      {"an odd stride of hidden states", {.hidden = {1, 0}}},
      {"an odd stride of weights", {.weight = {3, 0}}},
      {"shifted hidden states", {.hidden = {0, 1}, .logits = {1, 1}}},
      {"shifted weights", {.weight = {8, 4}}}};
  int index = 0;
  for (const int hidden : {8, 100, 1000, 2880}) {
    for (const auto& [name, layouts] : arrangements) {
      const DType type = index % 2 == index / 6 % 2 ? DType::bf16 : DType::fp16;
      const DType bias = float_types[index++ % 3];
      DYNAMIC_SECTION("H " << hidden << ", " << name_of(type) << ", " << name_of(bias) << " bias, " << name) {
        const Fixture fixture = synthetic(hidden, 65, type, 35, bias);
        const Matrix dense = MmaBench(fixture).by_chosen_tiling();
        check_against_fp64(fixture, dense);
        const MmaBench bench(fixture, layouts);
        for (const DType logits_type : float_types) bench.require_from_every_tiling(dense.converted(logits_type));
      }
    }
  }
}

TEST_CASE("mma stays within its buffers", "[mma][small]") {
  for (const int hidden : {100, 1000, 4360}) {
    DYNAMIC_SECTION("H " << hidden) {
      const Fixture fixture = synthetic(hidden, 7, DType::bf16, 3, DType::bf16);
      const MmaBench bench(fixture, {.hidden = {8, 0}, .logits = {1, 0}});
      const Matrix logits = bench.by_chosen_tiling();
      check_against_fp64(fixture, logits);
      bench.require_from_every_tiling(logits, /*pdl=*/hidden != 1000);
    }
  }
}

TEST_CASE("mma keeps a token's NaN out of the other tokens", "[mma]") {
  Fixture fixture = synthetic(2880, 32, DType::bf16, 5, DType::bf16);
  Matrix wanted = MmaBench(fixture).by_chosen_tiling();
  write_element(fixture.tokens.hidden.view(), 2, 200, NAN);
  for (float& logit : wanted.row<float>(2)) logit = NAN;
  MmaBench(fixture).require_from_every_tiling(wanted);
}

TEST_CASE("mma refuses what it cannot compute", "[mma][small]") {
  const Fixture fixture = synthetic(64, 8, DType::bf16, 2, std::nullopt);
  DeviceRouter router(fixture.router, fixture.spec());
  const DeviceMatrix hidden(fixture.tokens.hidden);
  const DeviceMatrix logits(DType::fp32, 2, 8);
  const auto status = [&](MmaTiling tiling) {
    return kernels::mma_logits(router.view, hidden.view(), logits.view(), tiling, {});
  };
  CHECK(status({3, 3, 1}) == cudaErrorInvalidValue);
  CHECK(status({16, 8, 3}) == cudaErrorInvalidValue);
  router.view.spec.weight_dtype = DType::fp32;
  CHECK(status({16, 8, 1}) == cudaErrorInvalidValue);
}

}  // namespace
}  // namespace routerlab::testing
