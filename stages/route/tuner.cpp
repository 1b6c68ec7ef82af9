#include "stages/route/tuner.h"

#include <algorithm>
#include <set>

#include "core/support/names.h"
#include "kernels/route/order/bf16_terms.h"
#include "kernels/route/plan/plan_estimate.h"

namespace routerlab {
namespace {

// A build can lack what its GPU has. Its tiers then decline those plans.
kernels::PlanDevice device_of(const Environment& environment) {
  const int architecture = environment.compute_capability;
  return {architecture, environment.multiprocessors, architecture >= 90, architecture == 90};
}

// The likeliest plans. Those far behind the first, by the estimate, are not worth their time.
std::vector<kernels::Plan> candidates(const kernels::PlanCase& which, const kernels::PlanDevice& device, size_t most) {
  std::vector<kernels::Plan> plans = kernels::ranked_plans(which, device);
  plans.resize(std::min(plans.size(), most));
  const double limit = 1.4 * kernels::estimated_microseconds(plans.front(), which, device);
  std::erase_if(plans, [&](const auto& plan) { return kernels::estimated_microseconds(plan, which, device) > limit; });
  return plans;
}

Tuned tune_case(Workload& workload, const kernels::PlanCase& which, ProfileSettings settings, WorkerClient& worker) {
  const kernels::PlanDevice device = device_of(worker.environment());
  const std::vector<kernels::Plan> plans = candidates(which, device, settings.quick ? 6 : 20);
  std::vector<ListedTier> tiers;
  tiers.reserve(plans.size());
  for (const kernels::Plan& plan : plans) {
    tiers.push_back({fmt::format("{}?plan={}", which.routes ? "auto" : "auto-logits", kernels::plan_name(plan)), true});
  }
  settings.quick = true;  // the card's ceilings are of no use here
  const ProfileRun run = profile_workload(workload, tiers, settings, worker);

  std::vector<kernels::TuningRow> rows;
  for (size_t i = 0; i < plans.size(); ++i) {
    if (run.tiers[i].verdict == Verdict::crashed) throw TierCrash(tiers[i].name + " crashed " + run.tiers[i].reason);
    const Timing* timing = run.find(tiers[i].name, settings.step.value(), Method::behind_producer, which.tokens);
    if (timing != nullptr) rows.push_back({device.architecture, which, plans[i], timing->median_us});
  }
  if (rows.empty())
    throw machine_unable("no plan could be timed at M = {}: {}", which.tokens, run.tiers.front().reason);
  std::sort(rows.begin(), rows.end(), [](const auto& a, const auto& b) { return a.microseconds < b.microseconds; });
  return {rows[0], rows.size() > 1 ? std::optional(rows[1]) : std::nullopt};
}

}  // namespace

std::vector<Tuned> tune_router(Workload& workload, const RouterSpec& spec, ProfileSettings settings,
                               WorkerClient& worker) {
  if (spec.hidden == 0) throw bad_input("--tune needs hidden states and a weight, and this fixture has only logits");
  if (!canonical::on_tensor_cores(spec.input_dtype, spec.weight_dtype)) {
    throw bad_input("there is nothing to tune: {} states with {} weights have one kernel, on CUDA cores",
                    name_of(spec.input_dtype), name_of(spec.weight_dtype));
  }
  worker.start();
  if (worker.environment().gpu.empty())
    throw machine_unable("--tune needs a GPU: {}", worker.environment().no_gpu_reason);
  if (settings.step == "gate") throw bad_input("the gate has no plans: tune the stage logits or route");

  std::set<int64_t> sizes;
  for (const int64_t size : settings.batch_sizes) sizes.insert(kernels::rounded_batch_size(size));
  const std::vector<std::string> steps =
      settings.step ? std::vector{*settings.step} : std::vector<std::string>{"route", "logits"};
  settings.methods = {Method::behind_producer};
  if (settings.rounds == 0) settings.rounds = 3;
  std::vector<Tuned> tuned;
  for (const std::string& step : steps) {
    for (const int64_t size : sizes) {
      settings.step = step;
      settings.batch_sizes = {size};
      tuned.push_back(tune_case(workload, kernels::plan_case(spec, size, step == "route"), settings, worker));
    }
  }
  return tuned;
}

}  // namespace routerlab
