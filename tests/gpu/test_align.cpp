// The aligned tables against the CPU's, entry for entry.
#include "kernels/align/align.h"
#include "kernels/align/cpu_align.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/layouts.h"
#include "tests/gpu/device.h"
#include "tests/gpu/late_producer.h"

namespace routerlab::testing {
namespace {

constexpr int table_count = 5;

// Random ids and perhaps a map, with every table on both devices.
class AlignBench {
 public:
  AlignBench(int64_t tokens, int top_k, Random& random)
      : alignment_{pick(random, {1, 2, 7, 32, 33, 128, 160, 256, 896, 1023, 1024}),
                   pick(random, {16, 16, 32, 48, 64, 128, 1, 3, 1000})},
        ids_(DType::int32, tokens, top_k),
        map_(DType::int32, 1, random.below(3) == 0 ? alignment_.experts : 0) {
    const int busy = pick(random, {alignment_.experts, alignment_.experts, 1 + alignment_.experts / 8, 1});
    const int strays = pick(random, {0, 0, 1, 8});
    for (int32_t& id : elements<int32_t>(ids_)) {
      id = random.below(8) < strays ? pick(random, {-1, -1, -2, alignment_.experts, INT32_MAX, INT32_MIN})
                                    : alignment_.experts - 1 - static_cast<int32_t>(random.below(busy));
    }
    for (int32_t& local : elements<int32_t>(map_))
      local = random.below(2) == 0 ? -1 : static_cast<int32_t>(random.below(alignment_.experts));

    const int64_t pairs = tokens * top_k;
    const int64_t blocks = alignment_.most_blocks(pairs) + pick(random, {0, 1, 5000});
    const bool has_pid_map = pairs <= alignment_.block_size * 32768;
    for (const int64_t length : {alignment_.places(pairs) + pick(random, {0, 3}), blocks, has_pid_map ? blocks : 0,
                                 int64_t{alignment_.experts} + 1, int64_t{1}}) {
      wanted_.emplace_back(DType::int32, 1, random.below(8) == 0 ? 0 : length);
      tables_.emplace_back(DType::int32, 1, wanted_.back().columns());
    }
    alignment_.expert_map = map_ ? map_.view().row<int32_t>(0) : nullptr;
    kernels::cpu_align(alignment_, ids_.view(), tables_of(wanted_));

    device_ids_.emplace(ids_, Layout{0, random.below(2)});
    device_map_.emplace(map_);
    workspace_.emplace(DType::uint8, 1, static_cast<int64_t>(kernels::align_workspace_bytes(alignment_.experts)));
    alignment_.expert_map = device_map_->data<int32_t>();
  }

  const Matrix& ids() const { return ids_; }
  const DeviceMatrix& device_ids() const { return *device_ids_; }

  cudaError_t launch(const kernels::LaunchOptions& options) const {
    return kernels::align(alignment_, device_ids_->view(), tables_of(tables_), workspace_->view().data, options);
  }

  void require_tables() const {
    CUDA_OK(cudaDeviceSynchronize());
    for (int table = 0; table < table_count; ++table) {
      if (!wanted_[table]) continue;
      const Matrix got = tables_[table].download();
      const auto byte = std::ranges::mismatch(got.bytes(), wanted_[table].bytes()).in1 - got.bytes().begin();
      INFO(fmt::format("M {}, k {}, E {}, B {}, map {}: table {} differs at {}", ids_.rows(), ids_.columns(),
                       alignment_.experts, alignment_.block_size, map_.columns(), table, byte / 4));
      REQUIRE(byte == std::ssize(got.bytes()));
    }
    workspace_->download();
  }

 private:
  template <class Held>
  static kernels::AlignTables tables_of(const std::vector<Held>& held) {
    const auto table = [&](int index) {
      const View view = held[index].view();
      return kernels::AlignTable{view.columns > 0 ? static_cast<int32_t*>(view.data) : nullptr, view.columns};
    };
    return {table(0), table(1), table(2), table(3).data, table(4).data};
  }

  kernels::Alignment alignment_;
  Matrix ids_, map_;
  std::vector<Matrix> wanted_;
  std::vector<DeviceMatrix> tables_;
  std::optional<DeviceMatrix> device_ids_, device_map_, workspace_;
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
