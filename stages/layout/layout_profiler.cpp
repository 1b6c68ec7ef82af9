#include "stages/layout/layout_profiler.h"

#include <algorithm>

#include "core/results/statistics.h"
#include "core/support/names.h"
#include "core/support/progress.h"

namespace routerlab {
namespace {

class LayoutProfiler {
 public:
  LayoutProfiler(const RoutedTokens& routed, const LayoutProfileSettings& settings, LayoutClient& client,
                 LayoutRun& run)
      : routed_(routed), settings_(settings), client_(client), run_(run) {}

  void profile(const std::vector<ListedTier>& tiers) {
    run_.tiers.resize(tiers.size());
    for (size_t i = 0; i < tiers.size(); ++i) {
      if (client_.open(tiers[i], run_.tiers[i])) usable_.push_back(&run_.tiers[i]);
    }
    for (const ExpertPlacement& placed : run_.parallelism.placings(routed_.experts)) {
      for (const int64_t size : run_.batch_sizes) {
        show_progress(fmt::format("timing M = {} on {}", size, counted(placed.ranks, "rank")));
        time_shape({placed, 0, size, static_cast<int>(routed_.ids.columns()), run_.parallelism.rows});
      }
    }
    clear_progress();
    for (LayoutTier& tier : run_.tiers) conclude(tier);
    add_speedups();
  }

 private:
  struct Candidate {
    LayoutTier* tier;
    Method method;
    int timer;
  };

  void time_shape(const LayoutShape& shape) {
    LayoutMatrices inputs;
    inputs[LayoutBuffer::ids] = wrapped_rows(routed_.ids, 0, shape.tokens);
    inputs[LayoutBuffer::weights] = wrapped_rows(routed_.weights, 0, shape.tokens);
    LayoutReply tables = client_.run({cpu_layout_name, LayoutStep::layout, shape}, inputs);
    for (const LayoutBuffer table : outputs_of(LayoutStep::layout)) inputs[table] = std::move(tables.outputs[table]);
    for (const LayoutStep step : settings_.steps) {
      if (step != LayoutStep::layout && std::ranges::count(run_.exchange_sizes, shape.tokens) == 0) continue;
      while (!time_step({"", step, shape, run_.pdl}, inputs)) continue;
    }
  }

  // Returns false if a tier crashed, and took the others' timers with it.
  bool time_step(const LayoutCase& which, const LayoutMatrices& inputs) {
    std::vector<Candidate> candidates;
    Samples samples;
    try {
      for (LayoutTier* tier : usable_) add_candidates(*tier, which, inputs, candidates);
      samples = run_rounds(candidates.size(), settings_.rounds, shuffler_, [&](size_t i) {
        at_hand_ = candidates[i].tier;
        return client_.microseconds(candidates[i].timer);
      });
    } catch (const TierCrash& crash) {
      at_hand_->verdict = Verdict::crashed;
      at_hand_->reason = fmt::format("in {} at M = {}: {}", name_of(which.step), which.shape.tokens, crash.what());
      std::erase(usable_, at_hand_);
      client_.drop_timers();
      return false;
    }
    client_.drop_timers();
    for (size_t i = 0; i < candidates.size(); ++i) {
      LayoutTiming& timing = run_.timings.emplace_back();
      timing.tier = candidates[i].tier->name;
      timing.method = candidates[i].method;
      timing.batch_size = which.shape.tokens;
      timing.step = which.step;
      timing.ranks = which.shape.placed.ranks;
      timing.placement = which.shape.placed.placement;
      timing.rounds_us = samples[i];
      summarize_samples(samples[i], timing);
      if (i == 0 || candidates[i - 1].tier != candidates[i].tier) ++candidates[i].tier->cases_run;
    }
    return true;
  }

  void add_candidates(LayoutTier& tier, LayoutCase which, const LayoutMatrices& inputs,
                      std::vector<Candidate>& candidates) {
    if (std::ranges::count(tier.steps, which.step) == 0) return;
    at_hand_ = &tier;
    which.tier = tier.name;
    for (const Method method : tier.device == Device::gpu ? settings_.methods : std::vector{Method::host_clock}) {
      try {
        const LayoutClient::Timer timer = client_.build_timer(which, inputs, method);
        if (!timer.declined.empty()) {
          if (tier.cases_declined++ == 0) tier.reason = timer.declined;
          return;
        }
        candidates.push_back({&tier, method, timer.number});
      } catch (const NotMeasurable& cause) {
        add_once(tier.notes, fmt::format("No chain times: {}.", cause.what()));
      }
    }
  }

  void conclude(LayoutTier& tier) {
    if (tier.verdict == Verdict::crashed) {
      std::erase_if(run_.timings, [&](const LayoutTiming& timing) { return timing.tier == tier.name; });
    } else if (tier.cases_run > 0) {
      if (tier.cases_declined > 0)
        tier.notes.push_back(fmt::format("It declined {}: {}.", counted(tier.cases_declined, "case"), tier.reason));
      tier.verdict = Verdict::pass;
      tier.reason.clear();
    } else if (tier.cases_declined > 0) {
      tier.verdict = Verdict::unsupported;
    } else if (tier.reason.empty()) {
      tier.reason = tier.notes.empty() ? "it has nothing to time at that stage and size" : tier.notes.front();
    }
  }

  // A table keeps one baseline, even at the batch sizes that it declines.
  void add_speedups() {
    for (LayoutTiming& timing : run_.timings) {
      std::vector<const LayoutTiming*> table;
      for (const LayoutTiming& other : run_.timings) {
        if (other.step == timing.step && other.method == timing.method && other.ranks == timing.ranks &&
            other.placement == timing.placement) {
          table.push_back(&other);
        }
      }
      const std::string& first = std::ranges::min(table, {}, [&](const LayoutTiming* other) {
                                   return std::ranges::find(run_.tiers, other->tier, &LayoutTier::name);
                                 })->tier;
      for (const LayoutTiming* baseline : table) {
        if (baseline->tier != first || baseline->batch_size != timing.batch_size || baseline == &timing) continue;
        if (const std::optional<Speedup> speedup = speedup_over(*baseline, timing)) {
          timing.baseline = first;
          timing.speedup = speedup->ratio;
          timing.speedup_interval = speedup->interval;
          timing.verdict = speedup->verdict;
        }
      }
    }
  }

  const RoutedTokens& routed_;
  const LayoutProfileSettings& settings_;
  LayoutClient& client_;
  LayoutRun& run_;
  std::vector<LayoutTier*> usable_;
  LayoutTier* at_hand_ = nullptr;
  Random shuffler_{0};
};

}  // namespace

void profile_layouts(const RoutedTokens& routed, const std::vector<ListedTier>& tiers,
                     const LayoutProfileSettings& settings, LayoutClient& client, LayoutRun& run) {
  LayoutProfiler(routed, settings, client, run).profile(tiers);
}

}  // namespace routerlab
