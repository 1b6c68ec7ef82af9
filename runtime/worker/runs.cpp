#include "runtime/worker/runs.h"

#include <algorithm>
#include <chrono>

#include "runtime/worker/timing/gpu_timing.h"

namespace routerlab {
namespace {

// Of one piece, launched alone.
std::vector<int64_t> warm_up_piece(DispatchPiece piece, Resident& problem, Case which) {
  OpenTier& tier = *piece.tier;
  const int64_t smallest = std::max(which.batch_size, piece.choice.first);
  piece.choice = {};
  const Pipeline alone{.first = {piece}};
  const StageInfo& stage = stage_of(which.stage);
  if (stage.pair) which.stage = tier->info().stage == stage.pair->second ? stage.pair->second : stage.pair->first;
  const auto plan_at = [&](int64_t size) {
    which.batch_size = size;
    return CallPlan(alone, problem, which);
  };
  if (stage.per_token && !plan_at(smallest).declined.empty()) return {};

  std::vector<int64_t> sizes = tier->warm_up(tier.state(problem, 0));
  std::replace(sizes.begin(), sizes.end(), Tier::smallest_batch, smallest);
  if (!stage.per_token) return sizes;
  std::map<int64_t, size_t> workspaces;
  std::erase_if(sizes, [&](int64_t size) {
    const CallPlan plan = plan_at(size);
    if (plan.declined.empty()) workspaces[size] = tier->workspace_bytes(problem, plan.steps.front().shapes(plan.which));
    return !plan.declined.empty();
  });
  if (sizes.empty()) return {};
  // A list can be thousands long, so its sizes share the buffers of the one that needs most.
  const int64_t largest = *std::max_element(sizes.begin(), sizes.end());
  Call shared(plan_at(largest), problem);
  for (const int64_t size : sizes) {
    if (workspaces[size] <= workspaces[largest]) {
      shared.launch(0, false, size);
    } else {
      Call own(plan_at(size), problem);
      own.launch();
      synchronize(problem.device());
    }
  }
  synchronize(problem.device());
  return {};
}

}  // namespace

std::vector<std::vector<KernelLaunch>> list_kernels(const Pipeline& pipeline, Resident& problem, Case which,
                                                    const std::vector<int64_t>& batch_sizes) {
  // The second mark keeps the next call's preparation out of this one's list.
  const auto calls = gpu::trace([&] {
    for (const int64_t size : batch_sizes) {
      which.batch_size = size;
      Call call(CallPlan(pipeline, problem, which), problem);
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

std::vector<int64_t> warm_up(const Pipeline& pipeline, Resident& problem, const Case& smallest) {
  // Loads are watched from the start, so that one made here is not announced late.
  if (problem.device() == Device::gpu) gpu::count_module_loads([] {});
  std::vector<int64_t> left;
  for (const DispatchPiece& piece : pipeline.first)
    std::ranges::copy(warm_up_piece(piece, problem, smallest), std::back_inserter(left));
  const CallPlan plan(pipeline, problem, smallest);
  if (plan.steps.size() < 2) return left;
  Case second = smallest;
  for (const TensorSpec& tensor : plan.steps.back().terms.signature)
    second.settings.dtypes[tensor.name] = tensor.shape.dtype;
  for (const DispatchPiece& piece : pipeline.second) warm_up_piece(piece, problem, second);
  return left;
}

FirstCallReply watch_first_call(const CallPlan& plan, Resident& problem) {
  Call call(plan, problem);
  const auto timed_call = [&] {
    synchronize(problem.device());
    const auto start = std::chrono::steady_clock::now();
    call.launch();
    synchronize(problem.device());
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  };
  FirstCallReply reply;
  const auto first_call = [&] { reply.cost_ms = timed_call(); };
  if (problem.device() == Device::gpu) {
    reply.modules_loaded = gpu::count_module_loads(first_call);
  } else {
    first_call();
  }
  reply.cost_ms = std::max(0.0, reply.cost_ms - timed_call());
  return reply;
}

}  // namespace routerlab
