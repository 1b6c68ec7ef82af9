// A random choice of block size, expert map and aligned tables, in guarded buffers, with what the CPU writes there.
#pragma once

#include "kernels/align/cpu_align.h"
#include "stages/layout/shapes.h"
#include "tests/cpp/catch.h"
#include "tests/gpu/device.h"

namespace routerlab::testing {

class RandomTables {
 public:
  RandomTables(int experts, const Matrix& ids, Random& random)
      : alignment_{experts, pick(random, {16, 16, 32, 48, 64, 128, 1, 3, 1000})} {
    Matrix map(DType::int32, 1, random.below(3) == 0 ? experts : 0);
    for (int32_t& local : elements<int32_t>(map))
      local = random.below(2) == 0 ? -1 : static_cast<int32_t>(random.below(experts));
    const int64_t pairs = ids.rows() * ids.columns();
    const int64_t blocks = alignment_.most_blocks(pairs) + pick(random, {0, 1, 5000});
    const bool has_pid_map = pairs <= int64_t{alignment_.block_size} * 32768;
    for (const int64_t length : {alignment_.places(pairs) + pick(random, {0, 3}), blocks, has_pid_map ? blocks : 0,
                                 int64_t{experts} + 1, int64_t{1}}) {
      wanted_.emplace_back(DType::int32, 1, random.below(8) == 0 ? 0 : length);
      tables_.emplace_back(DType::int32, 1, wanted_.back().columns());
    }
    alignment_.expert_map = map ? map.view().row<int32_t>(0) : nullptr;
    kernels::cpu_align(alignment_, ids.view(), tables_of(wanted_));
    alignment_.expert_map = map_.emplace(map).data<int32_t>();
    description_ = fmt::format("M {}, k {}, E {}, B {}, map {}", ids.rows(), ids.columns(), experts,
                               alignment_.block_size, map.columns());
  }

  const kernels::Alignment& alignment() const { return alignment_; }
  const DeviceMatrix& map() const { return *map_; }
  kernels::AlignTables on_gpu() const { return tables_of(tables_); }

  // Leaves them as if never written.
  void require_right() const {
    CUDA_OK(cudaDeviceSynchronize());
    for (size_t table = 0; table < tables_.size(); ++table) {
      if (!wanted_[table]) continue;
      const Matrix got = tables_[table].download();
      const auto byte = std::ranges::mismatch(got.bytes(), wanted_[table].bytes()).in1 - got.bytes().begin();
      INFO(description_ << ": table " << table << " differs at " << byte / 4);
      REQUIRE(byte == std::ssize(got.bytes()));
      tables_[table].refill();
    }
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
  std::vector<Matrix> wanted_;
  std::vector<DeviceMatrix> tables_;
  std::optional<DeviceMatrix> map_;
  std::string description_;
};

}  // namespace routerlab::testing
