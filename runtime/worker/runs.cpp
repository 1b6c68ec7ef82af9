#include "runtime/worker/runs.h"

#include <algorithm>
#include <chrono>

#include "runtime/worker/timing/gpu_timing.h"

namespace routerlab {
namespace {

// Of one piece, launched alone.
void warm_up_piece(DispatchPiece piece, ResidentFixture& fixture, Case which) {
  OpenTier& tier = *piece.tier;
  const int64_t smallest = std::max(which.batch_size, piece.choice.first);
  piece.choice = {};
  const Pipeline alone{.first = {piece}};
  which.stage = tier->info().stage == Stage::gate ? Stage::gate : Stage::logits;
  const auto plan_at = [&](int64_t size) {
    which.batch_size = size;
    return CallPlan(alone, fixture, which);
  };
  if (!plan_at(smallest).declined.empty()) return;

  std::vector<int64_t> sizes = tier->warm_up(tier.state(fixture, 0), fixture.router(), stream_of(fixture.device()));
  std::replace(sizes.begin(), sizes.end(), Tier::smallest_batch, smallest);
  std::erase_if(sizes, [&](int64_t size) { return !plan_at(size).declined.empty(); });
  if (sizes.empty()) return;
  // A list can be thousands long, so its sizes share the buffers of the one that needs most.
  const auto workspace = [&](int64_t size) { return tier->workspace_bytes(fixture.router(), size); };
  const int64_t largest = *std::max_element(sizes.begin(), sizes.end());
  Call shared(plan_at(largest), fixture);
  for (const int64_t size : sizes) {
    if (workspace(size) <= workspace(largest)) {
      shared.launch(0, false, size);
    } else {
      Call own(plan_at(size), fixture);
      own.launch();
      synchronize(fixture.device());
    }
  }
  synchronize(fixture.device());
}

}  // namespace

std::vector<std::vector<KernelLaunch>> list_kernels(const Pipeline& pipeline, ResidentFixture& fixture, Case which,
                                                    const std::vector<int64_t>& batch_sizes) {
  // The second mark keeps the next call's preparation out of this one's list.
  const auto calls = gpu::trace([&] {
    for (const int64_t size : batch_sizes) {
      which.batch_size = size;
      Call call(CallPlan(pipeline, fixture, which), fixture);
      gpu::mark();
      call.launch();
      gpu::mark();
      gpu::synchronize();
    }
  });
  if (calls.size() != 2 * batch_sizes.size()) throw NotMeasurable("CUPTI lost some of the calls");
  std::vector<std::vector<KernelLaunch>> kernels;
  for (size_t i = 0; i < calls.size(); i += 2) kernels.push_back(calls[i].kernels);
  return kernels;
}

void warm_up(const Pipeline& pipeline, ResidentFixture& fixture, const Case& smallest) {
  // Loads are watched from the start, so that one made here is not announced late.
  if (fixture.device() == Device::gpu) gpu::count_module_loads([] {});
  for (const DispatchPiece& piece : pipeline.first) warm_up_piece(piece, fixture, smallest);
  const CallPlan plan(pipeline, fixture, smallest);
  if (plan.gate.tier == nullptr) return;
  Case gate_case = smallest;
  gate_case.settings.logits_dtype = plan.gate.shapes.logits.dtype;
  for (const DispatchPiece& piece : pipeline.gate) warm_up_piece(piece, fixture, gate_case);
}

FirstCallReply watch_first_call(const CallPlan& plan, ResidentFixture& fixture) {
  Call call(plan, fixture);
  const auto timed_call = [&] {
    synchronize(fixture.device());
    const auto start = std::chrono::steady_clock::now();
    call.launch();
    synchronize(fixture.device());
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  };
  FirstCallReply reply;
  const auto first_call = [&] { reply.cost_ms = timed_call(); };
  if (fixture.device() == Device::gpu) {
    reply.modules_loaded = gpu::count_module_loads(first_call);
  } else {
    first_call();
  }
  reply.cost_ms = std::max(0.0, reply.cost_ms - timed_call());
  return reply;
}

}  // namespace routerlab
