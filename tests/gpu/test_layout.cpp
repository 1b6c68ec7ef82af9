// Layout, dispatch and combine against the CPU's, bit for bit.
#include <algorithm>
#include "kernels/layout/exchange.h"
#include "kernels/layout/layout.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/layouts.h"
#include "tests/gpu/device.h"
#include "tests/gpu/late_producer.h"

namespace routerlab::testing {
namespace {

using enum LayoutBuffer;

// One step's buffers on the GPU. `placed` says how the rows of its largest input lie.
class DeviceStep {
 public:
  DeviceStep(LayoutStep step, const LayoutShape& shape, const LayoutMatrices& held, Layout placed = {})
      : step_(step),
        shape_(shape),
        workspace_(DType::uint8, 1, static_cast<int64_t>(kernels::layout_workspace_bytes(shape.placed))) {
    for (const LayoutBuffer input : inputs_of(step))
      buffers_[input].emplace(held[input], input == main_input() ? placed : Layout{});
    for (const LayoutBuffer output : outputs_of(step))
      buffers_[output].emplace(shape.of(output).dtype, shape.of(output).rows, shape.of(output).columns);
  }

  LayoutBuffer main_input() const {
    return step_ == LayoutStep::layout ? ids : step_ == LayoutStep::dispatch ? hidden : expert_rows;
  }
  const DeviceMatrix& operator[](LayoutBuffer buffer) const { return buffers_[buffer].value(); }

  cudaError_t launch(const kernels::LaunchOptions& options, int direct_pairs = kernels::usual_direct_pairs) const {
    const auto view = [&](LayoutBuffer buffer) { return buffers_[buffer] ? (*this)[buffer].view() : View{}; };
    const kernels::LayoutTables tables = layout_tables(view);
    if (step_ == LayoutStep::layout) {
      return kernels::layout(shape_.placed, shape_.rank, view(ids), view(weights), tables, workspace_.view().data,
                             options, direct_pairs);
    }
    if (step_ == LayoutStep::dispatch) {
      return kernels::dispatch(view(hidden), shape_.placed.ranks, tables, view(packed),
                               view(packed_tokens).row<int32_t>(0), options);
    }
    return kernels::combine(view(expert_rows), tables.scatter, view(weights), view(combined), options);
  }

  void require_outputs(const LayoutMatrices& wanted) const {
    CUDA_OK(cudaDeviceSynchronize());
    for (const LayoutBuffer output : outputs_of(step_)) {
      const Matrix got = (*this)[output].download();
      const auto byte = std::ranges::mismatch(got.bytes(), wanted[output].bytes()).in1 - got.bytes().begin();
      INFO(describe(shape_) << ": " << name_of(output) << " differs at element " << byte / size_of(got.dtype()));
      REQUIRE(byte == std::ssize(got.bytes()));
    }
    workspace_.download();
  }

 private:
  LayoutStep step_;
  LayoutShape shape_;
  DeviceMatrix workspace_;
  PerLayoutBuffer<std::optional<DeviceMatrix>> buffers_;
};

void require_layout(const LayoutShape& shape, int direct_pairs, Random& random) {
  LayoutMatrices held = random_layout(shape, random);
  if (shape.tokens > 0 && random.below(4) == 0) {
    for (const int32_t stray : {shape.placed.experts, -2, INT32_MAX, INT32_MIN})
      elements<int32_t>(held[ids])[random.below(shape.tokens * shape.top_k)] = stray;
    run_on_cpu(LayoutStep::layout, shape, held);
  }
  INFO("one launch up to " << direct_pairs << " pairs");
  const DeviceStep step(LayoutStep::layout, shape, held, {0, random.below(2)});
  for (const bool pdl : {false, true, true}) CUDA_OK(step.launch({.pdl = pdl}, direct_pairs));
  step.require_outputs(held);
}

LayoutMatrices random_exchange(const LayoutShape& shape, Random& random) {
  LayoutMatrices held = random_layout(shape, random);
  for (const LayoutBuffer rows : {hidden, expert_rows}) held[rows] = random_floats(shape, rows, random);
  for (const LayoutStep step : {LayoutStep::dispatch, LayoutStep::combine}) run_on_cpu(step, shape, held);
  return held;
}

void require_exchange(const LayoutShape& shape, bool pdl, Random& random) {
  const LayoutMatrices held = random_exchange(shape, random);
  for (const LayoutStep step : {LayoutStep::dispatch, LayoutStep::combine}) {
    const DeviceStep on_gpu(step, shape, held, {pick(random, {0, 0, 8, 3}), pick(random, {0, 0, 0, 1})});
    CUDA_OK(on_gpu.launch({.pdl = pdl}));
    on_gpu.require_outputs(held);
  }
}

TEST_CASE("both layout kernels give the CPU's tables", "[layout]") {
  Random random(1);
  for (int trial = 0; trial < 120; ++trial) {
    const LayoutShape shape = random_layout_shape(random, pick(random, {0, 1, 3, 31, 128, 129, 257, 1024, 1025}));
    require_layout(shape, pick(random, {0, kernels::usual_direct_pairs, kernels::max_direct_pairs}), random);
  }
}

TEST_CASE("a layout whose blocks take several tiles gives the CPU's tables", "[layout]") {
  Random random(2);
  for (int trial = 0; trial < 8; ++trial) {
    LayoutShape shape = random_layout_shape(random, 0);
    shape.placed.ranks = shape.rank % 33 + 1;
    shape.rank = 0;
    shape.tokens = pick(random, {131072, 131073 + 32, 400000}) / shape.top_k;
    require_layout(shape, kernels::usual_direct_pairs, random);
  }
}

TEST_CASE("dispatch and combine give the CPU's bits", "[layout]") {
  Random random(3);
  for (int trial = 0; trial < 40; ++trial) {
    LayoutShape shape = random_layout_shape(random, pick(random, {0, 1, 5, 33, 600}));
    if (shape.rows.hidden > 1000) shape.tokens = std::min<int64_t>(shape.tokens, 5);
    require_exchange(shape, trial % 2 == 0, random);
  }
}

TEST_CASE("the steps after routing stay within their buffers", "[layout][small]") {
  Random random(6);
  for (const int ranks : {1, 2, 3, 8, 32}) {
    const LayoutShape shape{{ranks % 2 == 0 ? 256 : 40, ranks}, ranks - 1, 300 / ranks, 8, {DType::bf16, 72, 128}};
    for (const int direct_pairs : {0, 1024}) require_layout(shape, direct_pairs, random);
    require_exchange(shape, true, random);
  }
}

TEST_CASE("the steps after routing wait for the kernel ahead, in a graph too", "[layout]") {
  Random random(4);
  cudaStream_t stream = nullptr;
  CUDA_OK(cudaStreamCreate(&stream));
  for (const int64_t tokens : {16, 600}) {
    const LayoutShape shape{{128, 8}, 7, tokens, 8, {DType::bf16, 64, 128}};
    LayoutMatrices held = random_exchange(shape, random);
    while (elements<int32_t>(held[offsets]).back() == 0) held = random_exchange(shape, random);
    for (const LayoutStep step : {LayoutStep::layout, LayoutStep::dispatch, LayoutStep::combine}) {
      const DeviceStep on_gpu(step, shape, held);
      const DeviceMatrix source(held[on_gpu.main_input()]);
      cudaGraph_t graph = nullptr;
      cudaGraphExec_t executable = nullptr;
      CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
      CUDA_OK(copy_late(source.view(), on_gpu[on_gpu.main_input()].view(), stream));
      CUDA_OK(on_gpu.launch({stream}));
      CUDA_OK(cudaStreamEndCapture(stream, &graph));
      CUDA_OK(cudaGraphInstantiate(&executable, graph, 0));
      for (int replay = 0; replay < 2; ++replay) {
        on_gpu[on_gpu.main_input()].refill();
        CUDA_OK(cudaGraphLaunch(executable, stream));
        on_gpu.require_outputs(held);
      }
      CUDA_OK(cudaGraphExecDestroy(executable));
      CUDA_OK(cudaGraphDestroy(graph));
    }
  }
  CUDA_OK(cudaStreamDestroy(stream));
}

TEST_CASE("the layout refuses ids with gaps between their rows, and a rank that does not exist", "[layout]") {
  Random random(5);
  LayoutShape shape{{8, 2}, 0, 4, 2};
  const LayoutMatrices held = random_layout(shape, random);
  CHECK(DeviceStep(LayoutStep::layout, shape, held, {1, 0}).launch({}) == cudaErrorInvalidValue);
  shape.rank = 2;
  CHECK(DeviceStep(LayoutStep::layout, shape, held).launch({}) == cudaErrorInvalidValue);
}

}  // namespace
}  // namespace routerlab::testing
