// The corners of the CPU's model of a tensor core, held to the card.
#include "kernels/cpu/twin.h"
#include "kernels/cuda/mma_logits.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/extreme_values.h"
#include "tests/gpu/device.h"

namespace routerlab::testing {
namespace {

TEST_CASE("the twin equals Hopper on subnormals, overflow, infinity and NaN", "[twin]") {
  int major = 0;
  CUDA_OK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
  if (major != 9) {
    WARN("skipped: the twin is of Hopper's tensor cores");
    return;
  }
  for (int seed = 0; seed < 16; ++seed) {
    Random random(seed);
    const DType type = float_types[seed % 2];
    const int hidden = std::array{8, 16, 48, 272}[seed / 2 % 4];
    INFO("seed " << seed << ", " << name_of(type) << ", H " << hidden);
    const Router router{.weight = extreme_matrix(type, 256, hidden, random)};
    const Tokens tokens{.hidden = extreme_matrix(type, 256, hidden, random)};
    const RouterSpec spec = spec_of(router, tokens);
    const Matrix twin(DType::fp32, 256, 256);
    kernels::twin_logits(host_view(router, spec), tokens.hidden.view(), twin.view());

    const DeviceRouter on_gpu(router, spec);
    const DeviceMatrix hidden_states(tokens.hidden);
    const DeviceMatrix logits(DType::fp32, 256, 256);
    CUDA_OK(kernels::mma_logits(on_gpu.view, hidden_states.view(), logits.view(), kernels::choose_mma_tiling(spec, 256),
                                {}));
    CHECK(differences(twin, logits.download()) == "");
  }
}

}  // namespace
}  // namespace routerlab::testing
