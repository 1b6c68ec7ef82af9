// A wait for mail that never comes ends in a CUDA error. That ends the context, so each test needs its own process.
#include "tests/gpu/route_bench.h"
#include "tests/gpu/streams.h"

namespace routerlab::testing {
namespace {

// Wipes the mailbox from a second stream until some call has lost its mail.
void require_error_from(const char* plan_name) {
  constexpr int64_t rows = 256;
  const Fixture fixture = synthesize(find_preset("deepseek-v3"), rows, 1);
  const kernels::Plan plan = kernels::find_plan(plan_name).value();
  if (!kernels::plan_fits(plan, kernels::plan_case(fixture.spec(), rows, true), kernels::plan_device())) {
    WARN("skipped: this GPU cannot run " << plan_name);
    return;
  }
  const RouteBench bench(fixture);
  const DeviceOutputs outputs(fixture.spec(), rows, {});
  const kernels::RouteBuffers buffers = bench.buffers(outputs, 0, rows);
  const std::array streams = {new_stream(), new_stream()};
  const auto routes = captured(streams[0].get(), [&] {
    for (int call = 0; call < 100; ++call) CUDA_OK(kernels::route(bench.router(), buffers, plan, {streams[0].get()}));
  });
  const auto wipes = captured(streams[1].get(), [&] {
    for (int wipe = 0; wipe < 500; ++wipe)
      CUDA_OK(cudaMemsetAsync(buffers.mailbox.data(), 0, buffers.mailbox.size(), streams[1].get()));
  });
  cudaError_t status = cudaSuccess;
  for (int round = 0; round < 1000 && status == cudaSuccess; ++round) {
    cudaGraphLaunch(wipes.get(), streams[1].get());
    cudaGraphLaunch(routes.get(), streams[0].get());
    status = cudaDeviceSynchronize();
  }
  REQUIRE(status == cudaErrorIllegalAddress);
}

TEST_CASE("lost mail ends fused with an error", "[.][lost-fused]") { require_error_from("fused-16x32"); }
TEST_CASE("lost mail ends a relay with an error", "[.][lost-relay]") { require_error_from("wgmma-64x64-relay"); }

}  // namespace
}  // namespace routerlab::testing
