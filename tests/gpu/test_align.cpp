// The aligned tables against the CPU's, entry for entry.
#include "kernels/align/align.h"
#include "tests/gpu/late_producer.h"
#include "tests/gpu/random_tables.h"

namespace routerlab::testing {
namespace {

// Random ids, with every table on both devices.
class AlignBench {
 public:
  AlignBench(int64_t tokens, int top_k, Random& random)
      : AlignBench(pick(random, {1, 2, 7, 32, 33, 128, 160, 256, 896, 1023, 1024}), tokens, top_k, random) {}

  const Matrix& ids() const { return ids_; }
  const DeviceMatrix& device_ids() const { return device_ids_; }

  cudaError_t launch(const kernels::LaunchOptions& options) const {
    return kernels::align(tables_.alignment(), device_ids_.view(), tables_.on_gpu(), workspace_.view().data, options);
  }

  void require_tables() const {
    tables_.require_right();
    workspace_.download();
  }

 private:
  AlignBench(int experts, int64_t tokens, int top_k, Random& random)
      : ids_(awkward_ids(experts, tokens, top_k, random)),
        device_ids_(ids_, Layout{0, random.below(2)}),
        tables_(experts, ids_, random),
        workspace_(DType::uint8, 1, static_cast<int64_t>(kernels::align_workspace_bytes(experts))) {}

  static Matrix awkward_ids(int experts, int64_t tokens, int top_k, Random& random) {
    const int busy = pick(random, {experts, experts, 1 + experts / 8, 1});
    const int strays = pick(random, {0, 0, 1, 8});
    Matrix ids(DType::int32, tokens, top_k);
    for (int32_t& id : elements<int32_t>(ids)) {
      id = random.below(8) < strays ? pick(random, {-1, -1, -2, experts, INT32_MAX, INT32_MIN})
                                    : experts - 1 - static_cast<int32_t>(random.below(busy));
    }
    return ids;
  }

  Matrix ids_;
  DeviceMatrix device_ids_;
  RandomTables tables_;
  DeviceMatrix workspace_;
};

void require_alignment(int64_t tokens, int top_k, Random& random) {
  const AlignBench bench(tokens, top_k, random);
  for (const bool pdl : {false, true, true}) CUDA_OK(bench.launch({.pdl = pdl}));
  bench.require_tables();
}

TEST_CASE("the align kernels give the CPU's tables", "[align]") {
  Random random(1);
  for (int trial = 0; trial < 300; ++trial) {
    require_alignment(pick(random, {0, 1, 3, 31, 128, 129, 256, 512, 513, 1024, 1025, 4096, 4097}),
                      pick(random, {1, 2, 4, 6, 8, 9, 32}), random);
  }
}

TEST_CASE("an alignment whose spans have several tiles gives the CPU's tables", "[align]") {
  Random random(2);
  for (int trial = 0; trial < 16; ++trial) require_alignment(pick(random, {32768, 32769, 100001}), 8, random);
}

TEST_CASE("the align kernels stay within their buffers", "[align][small]") {
  Random random(3);
  for (const int tokens : {0, 1, 100, 300, 600, 33000}) require_alignment(tokens, 8, random);
}

TEST_CASE("the align kernels wait for the kernel ahead", "[align]") {
  Random random(4);
  for (const int64_t tokens : {16, 16, 16, 300, 300, 300, 2000, 2000, 2000}) {
    const AlignBench bench(tokens, 8, random);
    const DeviceMatrix source(bench.ids());
    bench.device_ids().refill();
    CUDA_OK(copy_late(source.view(), bench.device_ids().view(), nullptr));
    CUDA_OK(bench.launch({}));
    bench.require_tables();
  }
}

TEST_CASE("align refuses a table that some routing would overrun", "[align]") {
  const DeviceMatrix ids(DType::int32, 4, 2);
  const DeviceMatrix table(DType::int32, 1, 128);
  auto* data = static_cast<int32_t*>(table.view().data);
  CHECK(kernels::align({8, 16}, ids.view(), {.sorted_token_ids = {data, 128}}, nullptr, {}) == cudaSuccess);
  CHECK(kernels::align({8, 16}, ids.view(), {.sorted_token_ids = {data, 127}}, nullptr, {}) == cudaErrorInvalidValue);
  CHECK(kernels::align({8, 16}, ids.view(), {.expert_ids = {data, 7}}, nullptr, {}) == cudaErrorInvalidValue);
  table.download();
}

}  // namespace
}  // namespace routerlab::testing
