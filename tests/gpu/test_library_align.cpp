// rl_align gives the CPU's tables, with its own workspace or the caller's, on several streams at once and in graphs.
#include <routerlab/align.h>

#include <deque>

#include "core/support/random.h"
#include "tests/cpp/catch.h"
#include "tests/gpu/streams.h"

namespace routerlab::testing {
namespace {

// Ids of its own, and one buffer for all of its tables.
class AlignCaller {
 public:
  AlignCaller(int64_t tokens, uint64_t seed) : ids_(random_ids(tokens, seed)), device_ids_(ids_) {
    call_ = {.ids = {ids_.view().data, RL_INT32, tokens, top_k, top_k}, .experts = experts, .block_size = 16};
    REQUIRE(rl_align_sizes(&call_, &room_) == nullptr);
    wanted_ = Matrix(DType::int32, 1, room_.places + 2 * room_.blocks + experts + 2);
    point_at(wanted_.view());
    REQUIRE(rl_align_on_cpu(&call_) == nullptr);
    tables_.emplace(DType::int32, 1, wanted_.columns());
    point_at(tables_->view());
    call_.ids.data = device_ids_.view().data;
  }

  void use_own_workspace() {
    workspace_.emplace(DType::uint8, 1, static_cast<int64_t>(room_.workspace_bytes));
    call_.workspace = workspace_->view().data;
    call_.workspace_bytes = room_.workspace_bytes;
  }

  void queue(cudaStream_t stream, bool pdl) {
    call_.stream = stream;
    call_.pdl = pdl ? 1 : 0;
    const char* error = rl_align(&call_);
    REQUIRE(std::string(error == nullptr ? "" : error).empty());
  }

  bool is_right() const {
    const bool same = tables_->download() == wanted_;
    tables_->refill();
    return same;
  }

 private:
  static constexpr int experts = 96;
  static constexpr int top_k = 4;

  static Matrix random_ids(int64_t tokens, uint64_t seed) {
    Random random(seed);
    std::vector<int32_t> ids(tokens * top_k);
    for (int32_t& id : ids) id = static_cast<int32_t>(random.below(experts + 1)) - 1;
    return Matrix::from_integers(tokens, top_k, ids);
  }

  void point_at(const View& memory) {
    call_.sorted_token_ids = {memory.row<int32_t>(0), room_.places};
    call_.expert_ids = {call_.sorted_token_ids.data + room_.places, room_.blocks};
    call_.block_pid_map = {call_.expert_ids.data + room_.blocks, room_.blocks};
    call_.token_offs_pad = call_.block_pid_map.data + room_.blocks;
    call_.num_tokens_post_pad = call_.token_offs_pad + experts + 1;
  }

  Matrix ids_, wanted_;
  DeviceMatrix device_ids_;
  std::optional<DeviceMatrix> tables_, workspace_;
  rl_align_call call_{};
  rl_align_room room_{};
};

TEST_CASE("rl_align gives the CPU's tables on streams and in graphs", "[library][align]") {
  const int64_t tokens = GENERATE(0, 1, 1024, 1025, 30000);
  const bool pdl = GENERATE(false, true);
  CAPTURE(tokens, pdl);
  std::deque<AlignCaller> aligners;
  for (uint64_t seed = 0; seed < 6; ++seed) aligners.emplace_back(tokens, seed);
  aligners.back().use_own_workspace();
  const std::array streams = {new_stream(), new_stream()};
  const auto queue_on = [&](size_t stream) {
    for (size_t i = stream; i < aligners.size(); i += 2) aligners[i].queue(streams.at(stream).get(), pdl);
  };
  const auto require_right = [&] {
    CUDA_OK(cudaDeviceSynchronize());
    for (const AlignCaller& aligner : aligners) REQUIRE(aligner.is_right());
    CUDA_OK(cudaDeviceSynchronize());
  };

  CUDA_OK(cudaDeviceSynchronize());
  queue_on(0);
  queue_on(1);
  require_right();
  const std::array graphs = {captured(streams[0].get(), [&] { queue_on(0); }),
                             captured(streams[1].get(), [&] { queue_on(1); })};
  for (int replay = 0; replay < 3; ++replay) {
    for (size_t i = 0; i < graphs.size(); ++i) CUDA_OK(cudaGraphLaunch(graphs.at(i).get(), streams.at(i).get()));
    require_right();
  }
}

}  // namespace
}  // namespace routerlab::testing
