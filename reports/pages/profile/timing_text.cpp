#include "reports/pages/profile/timing_text.h"

#include <algorithm>
#include <cmath>

#include "core/support/names.h"
#include "reports/pages/kernel_table.h"
#include "reports/pages/sections.h"

namespace routerlab {
namespace {

std::string dimensions_text(const std::array<int, 3>& size) {
  if (size[2] > 1) return fmt::format("{}x{}x{}", size[0], size[1], size[2]);
  return size[1] > 1 ? fmt::format("{}x{}", size[0], size[1]) : std::to_string(size[0]);
}

}  // namespace

std::vector<std::string> stages_of(const ProfileRun& run) {
  std::vector<std::string> stages;
  for (const Timing& timing : run.timings) add_once(stages, timing.stage);
  const std::vector<std::string>& steps = stage_of(run.stage).steps;
  std::ranges::stable_sort(stages, {}, [&](const std::string& one) { return std::ranges::find(steps, step_in(one)); });
  return stages;
}

std::vector<std::string> stages_from(const ProfileRun& run, const std::string& step) {
  std::vector<std::string> stages = stages_of(run);
  for (const std::string& first : {stage_of(run.stage).name, step})
    std::stable_partition(stages.begin(), stages.end(), [&](const std::string& one) { return step_in(one) == first; });
  return stages;
}

bool has_separate_steps(const std::string& stage) { return !stage_of(stage).pair; }

std::string tier_and_step(const Timing& timing) {
  const bool tells = has_separate_steps(timing.stage) && stage_of(timing.stage).steps != std::vector{timing.stage};
  return tells ? fmt::format("{} ({})", timing.tier, timing.stage) : timing.tier;
}

std::vector<const Timing*> timings_of(const ProfileRun& run, const std::string& stage, Method method) {
  std::vector<const Timing*> timings;
  for (const Timing& timing : run.timings) {
    if (timing.stage == stage && timing.method == method) timings.push_back(&timing);
  }
  std::ranges::stable_sort(timings, {}, &Timing::batch_size);
  return timings;
}

std::vector<std::string> tiers_of(const ProfileRun& run, const std::string& stage, Method method) {
  std::vector<std::string> names;
  for (const Timing* timing : timings_of(run, stage, method)) add_once(names, timing->tier);
  std::ranges::stable_sort(names, {}, [&](const std::string& name) {
    return std::ranges::find(run.tiers, name, &ProfiledTier::name) - run.tiers.begin();
  });
  return names;
}

std::vector<Method> leading_methods(const ProfileRun& run) {
  std::vector<Method> methods;
  for (const Method method : methods_by_preference) {
    if ((methods.empty() || method == Method::host_clock) &&
        std::ranges::count(run.timings, method, &Timing::method) > 0)
      methods.push_back(method);
  }
  return methods;
}

std::string method_text(Method method) {
  constexpr std::array texts = {"behind a producer", "back to back", "by kernel spans", "by the host clock",
                                "launched eagerly"};
  return texts.at(static_cast<size_t>(method));
}

std::string method_meaning(Method method) {
  constexpr std::array texts = {
      "What a call adds to a CUDA graph in which a kernel has just written its input, as in a model.",
      "Calls that follow each other in a CUDA graph. They can overlap more than they would in a model.",
      "From the start of a call's first kernel to the end of its last, by CUPTI.",
      "Wall time of a call. Not comparable with GPU times.",
      "Calls that follow each other without a graph. The host's cost of launching them counts."};
  return texts.at(static_cast<size_t>(method));
}

std::string conditions_text(const ProfileRun& run) {
  // Some steps read no weights.
  const char* weights = run.weight_copies == 0 ? "" : run.cold_weights ? "cold weights, " : "warm weights, ";
  return fmt::format("{}PDL {}", weights, run.pdl ? "on" : "off");
}

std::vector<std::string> gpu_timing_facts(const ProfileRun& run) {
  if (std::ranges::all_of(run.timings, [](const Timing& timing) { return timing.method == Method::host_clock; }))
    return {};
  std::vector<std::string> facts = {"GPU timing: " + conditions_text(run)};
  if (run.weight_copies > 1) {
    facts.back() += fmt::format("; {} copies of the weights in rotation, {:.1f} MiB", run.weight_copies,
                                static_cast<double>(run.rotation_bytes) / (1 << 20));
  }
  std::vector<std::string> floors;
  for (const Floor& floor : run.floors)
    floors.push_back(fmt::format("{} µs {}", microseconds_text(floor.median_us), method_text(floor.method)));
  if (!floors.empty()) facts.push_back("Floor, an empty kernel: " + join(floors, ", "));
  if (run.clock) {
    facts.push_back(fmt::format("Clock: {:.0f} MHz, at the lowest {:.0f}; rated {:.0f}", run.clock->median_mhz,
                                run.clock->lowest_mhz, run.clock->rated_mhz));
  }
  if (run.ceilings) {
    facts.push_back(fmt::format("Ceilings, measured: {:.2f} TB/s read, {:.0f} TFLOP/s in bf16",
                                run.ceilings->bytes_per_second / 1e12, run.ceilings->flops_per_second / 1e12));
  }
  return facts;
}

std::string microseconds_text(double microseconds) {
  return fmt::format("{:.{}f}", microseconds, microseconds < 100 ? 2 : microseconds < 1000 ? 1 : 0);
}

std::string median_and_spread(const Timing& timing) {
  if (timing.median_us <= 0) return microseconds_text(timing.median_us);
  return fmt::format("{} ±{:.1f}%", microseconds_text(timing.median_us),
                     50 * (timing.upper_quartile_us - timing.lower_quartile_us) / timing.median_us);
}

std::string ratio_text(double ratio) {
  return fmt::format("{:.{}f}", ratio, std::abs(ratio - 1) < 0.05 || ratio < 0.1 ? 3 : 2);
}

std::string interval_text(const std::optional<Interval>& interval) {
  return interval ? fmt::format("{} to {}", ratio_text(interval->low), ratio_text(interval->high)) : absent;
}

Cell speed_cell(std::optional<Speed> verdict) {
  if (!verdict) return {absent};
  if (*verdict == Speed::no_difference) return {"no difference"};
  return {name_of(*verdict), *verdict == Speed::faster ? Tone::good : Tone::bad};
}

Table kernel_times_table(const std::vector<const Timing*>& spans) {
  Table table{{{"tier"}, {"M", Content::numbers}, {"kernel", Content::prose}}, {}, true};
  table.add_numbers({"start\n(µs)", "lasts\n(µs)", "grid", "block", "regs", "shared\nbytes"});
  for (const Timing* span : spans) {
    for (size_t i = 0; i < std::min(span->kernels.size(), span->kernel_times.size()); ++i) {
      const KernelLaunch& kernel = span->kernels[i];
      table.rows.push_back({{tier_and_step(*span)},
                            {std::to_string(span->batch_size)},
                            {short_kernel_name(kernel.name, 80), Tone::plain, short_kernel_name(kernel.name, 30)},
                            {microseconds_text(span->kernel_times[i].start_us)},
                            {microseconds_text(span->kernel_times[i].duration_us)},
                            {dimensions_text(kernel.grid)},
                            {dimensions_text(kernel.block)},
                            {std::to_string(kernel.registers)},
                            {std::to_string(kernel.shared_bytes)}});
    }
  }
  return table;
}

Table limits_table(const std::vector<const Timing*>& timings) {
  Table table{{{"tier"}}, {}, true};
  table.add_numbers({"M", "MB", "GFLOP", "TB/s", "TFLOP/s", "bound by", "least\n(µs)", "reached"});
  for (const Timing* timing : timings) {
    if (!timing->limit || timing->median_us <= 0) continue;
    const double megabytes = static_cast<double>(timing->bytes) / 1e6;
    const double gigaflops = static_cast<double>(timing->flops) / 1e9;
    table.rows.push_back({{tier_and_step(*timing)},
                          {std::to_string(timing->batch_size)},
                          {fmt::format("{:.3f}", megabytes)},
                          {fmt::format("{:.4f}", gigaflops)},
                          {fmt::format("{:.2f}", megabytes / timing->median_us)},
                          {fmt::format("{:.1f}", 1e3 * gigaflops / timing->median_us)},
                          {name_of(*timing->limit)},
                          {microseconds_text(timing->limit_us)},
                          {fmt::format("{:.0f}%", 100 * timing->limit_us / timing->median_us)}});
  }
  return table;
}

std::string not_a_serving_gain(const std::string& stage) {
  return fmt::format(
      "A speed-up is that of the {} alone, which is only a part of a model's step. It is not a gain in serving.",
      stage_of(stage).noun);
}

}  // namespace routerlab
