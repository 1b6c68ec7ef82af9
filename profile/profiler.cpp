#include "profile/profiler.h"

#include <algorithm>
#include <utility>

#include "core/results/statistics.h"
#include "core/support/names.h"
#include "core/support/progress.h"
#include "profile/interference.h"
#include "profile/roofline.h"
#include "profile/rounds.h"
#include "runtime/client/composite.h"

namespace routerlab {
namespace {

// One tier doing one step at one batch size.
struct Candidate {
  ProfiledTier* tier;
  Case which;  // as it is reported
  Part part;   // as it is launched: the same, unless the stage is made of others
  Work work;
  bool is_half = false;  // of a tier that is timed whole too
};

struct BuiltChain {
  const Candidate* candidate;
  TimedCase timed;
  int id;
};

class Profiler {
 public:
  Profiler(const ProfileSettings& settings, Workload& workload, WorkerClient& worker)
      : settings_(settings), stage_(*settings.stage), workload_(workload), worker_(worker) {}

  ProfileRun profile(const std::vector<ListedTier>& tiers) && {
    run_.stage = stage_.name;
    run_.pdl = settings_.launch.pdl;
    run_.tiers.reserve(tiers.size());  // candidates point into it
    for (const ListedTier& tier : tiers) add_tier(tier);
    for (const int64_t size : settings_.batch_sizes) {
      for (const Variant& variant : workload_.variants(size)) time_variant(variant, size);
    }
    add_interference(run_, observations_);
    if (uses_gpu() && !settings_.quick) measure_ceilings();
    // Last, since tracing slows the launches after it.
    if (wants(Method::span)) time_spans();
    clear_progress();
    conclude();
    return std::move(run_);
  }

 private:
  bool wants(Method method) const { return std::ranges::count(settings_.methods, method) > 0; }

  bool uses_gpu() const {
    return std::ranges::any_of(candidates_, [](const Candidate& one) { return one.part.device == Device::gpu; });
  }

  int64_t crashes() const { return std::ranges::count(run_.tiers, Verdict::crashed, &ProfiledTier::verdict); }

  // If `work` does not finish, the tier's result says why.
  void attempt(const Candidate& candidate, const char* what, const std::function<void()>& work) {
    ProfiledTier& tier = *candidate.tier;
    if (tier.verdict == Verdict::crashed) return;
    try {
      if (candidate.part.workload) worker_.on(candidate.part.workload->problem(candidate.part.which));
      work();
    } catch (const NotMeasurable& cause) {
      add_once(tier.notes, fmt::format("No {}: {}.", what, cause.what()));
    } catch (const TierCrash& crash) {
      tier.verdict = Verdict::crashed;
      tier.reason = fmt::format("at M = {}: {}", candidate.which.batch_size, crash.what());
    }
  }

  void add_tier(const ListedTier& listed) {
    if (listed.is_recording()) {
      if (listed.named) {
        run_.tiers.push_back(
            {{listed.name, stage_.name, Device::recording, true, Verdict::unsupported, "a recording cannot be timed"},
             {}});
      }
      return;
    }
    show_progress("loading " + listed.name);
    ProfiledTier& tier = run_.tiers.emplace_back();
    const std::optional<TierInfo> info = open_tier(worker_, workload_, listed, stage_, settings_.step, tier);
    if (!info && tier.verdict == Verdict::unsupported && !listed.named) run_.tiers.pop_back();
    if (!info) return;
    opened_.emplace_back(&tier, *info);
    tier.details = stage_.is_composite() ? workload_.composite()->details(tier.name) : workload_.tier_details(*info);
    for (const std::string& warning : info->warnings) add_once(run_.warnings, warning);
  }

  std::string own_step(const TierInfo& info) const {
    return info.stage.value_or(stage_.pair ? stage_.pair->first : stage_.name);
  }

  // A tier that can do each half of a pair alone meets the other tiers at theirs.
  bool is_wanted_half(const std::string& step) const {
    return stage_.pair && !settings_.step &&
           std::ranges::any_of(opened_, [&](const auto& other) { return own_step(other.second) == step; });
  }

  // A slow CPU tier that came with `all` would otherwise take most of the run.
  bool has_grown_too_slow(const ProfiledTier& tier) const {
    const double limit_us = uses_gpu() ? 20e3 : 300e3;
    return !tier.named && tier.device == Device::cpu && std::ranges::any_of(run_.timings, [&](const Timing& timing) {
      return timing.tier == tier.name && timing.median_us > limit_us;
    });
  }

  void time_variant(const Variant& variant, int64_t size) {
    const size_t first = candidates_.size();
    for (const auto& [tier, info] : opened_) {
      if (!variant.step.empty() && !info.does(variant.step)) continue;
      try_tier(*tier,
               {tier->name, variant.step.empty() ? own_step(info) : variant.step, size, settings_.launch, variant});
      for (const std::string& step : info.other_steps) {
        if (is_wanted_half(step)) try_tier(*tier, {tier->name, step, size, settings_.launch, variant}, true);
      }
    }
    for (const Device device : {Device::gpu, Device::cpu}) {
      while (!time_chains(std::span(candidates_).subspan(first), device)) continue;
    }
  }

  void try_tier(ProfiledTier& tier, const Case& which, bool is_half = false) {
    if (has_grown_too_slow(tier)) {
      return add_once(tier.notes, "It is slow, so larger batches were left out. Name it in --tiers to time them.");
    }
    Candidate candidate{.tier = &tier, .which = which, .is_half = is_half};
    attempt(candidate, "trial", [&] { candidate.part = part_of(tier, which); });
    if (!candidate.part.microseconds.empty()) record(candidate, Method::host_clock, candidate.part.microseconds);
    if (candidate.part.workload) attempt(candidate, "trial", [&] { add_candidates(candidate); });
  }

  // Without a workload if the tier has no such variant.
  Part part_of(const ProfiledTier& tier, const Case& which) const {
    if (stage_.is_composite()) return workload_.composite()->part(worker_, which).value_or(Part());
    return {which, {std::shared_ptr<void>(), &workload_}, tier.device};
  }

  // A trial launch compiles what needs compiling, and shows which step the tier covers at this size.
  void add_candidates(Candidate candidate) {
    ProfiledTier& tier = *candidate.tier;
    Part& part = candidate.part;
    const std::string declined = worker_.declines(part.which);
    if (!declined.empty()) {
      if (!candidate.is_half && tier.cases_declined++ == 0) tier.reason = declined;
      return;
    }
    show_progress(fmt::format("trying {} at M = {}", tier.name, candidate.which.batch_size));
    const RunReply trial = worker_.run(part.which, {});
    if (candidate.which.variant.step.empty() && !candidate.is_half) tier.stage = trial.stage;
    for (const std::string& step : stage_.steps) {
      candidate.which.stage = step;
      if (!stage_.is_composite()) part.which.stage = step;
      const bool can =
          step == trial.stage || (step == stage_.name && (stage_.is_first(trial.stage) || stage_.is_composite()));
      const bool is_its_only_step = !stage_.pair && settings_.step == stage_.name && step == tier.stage;
      const bool wanted =
          candidate.is_half ? step == trial.stage : settings_.step.value_or(step) == step || is_its_only_step;
      if (!can || !wanted || !worker_.declines(part.which).empty()) continue;
      candidate.work = part.workload->work(part.which.stage, trial);
      candidates_.push_back(candidate);
    }
    const auto weight = std::ranges::find(trial.signature, Role::weight, &TensorSpec::role);
    if (part.device == Device::gpu && weight != trial.signature.end()) note_rotation(weight->shape);
  }

  // Of the largest weight, where the steps have several.
  void note_rotation(const View& weight) {
    if (weight.rows * weight.row_bytes() <= largest_weight_) return;
    largest_weight_ = weight.rows * weight.row_bytes();
    const Rotation rotation = settings_.cold_weights ? worker_.rotation() : Rotation{1, largest_weight_};
    run_.weight_copies = rotation.copies;
    run_.rotation_bytes = rotation.bytes;
    run_.cold_weights = rotation.copies > most_chain_calls || rotation.bytes > 2 * worker_.environment().l2_bytes;
  }

  Timing& record(const Candidate& candidate, Method method, const std::vector<double>& microseconds) {
    const Case& which = candidate.which;
    const std::string stage = which.variant.label.empty() ? which.stage : which.stage + ", " + which.variant.label;
    Timing& timing = run_.timings.emplace_back(Timing{which.tier, stage, method, which.batch_size});
    summarize_samples(microseconds, timing);
    timing.bytes = candidate.work.bytes;
    timing.flops = candidate.work.flops;
    timing.details = which.variant.details;
    return timing;
  }

  std::vector<BuiltChain> build_chains(std::span<const Candidate> candidates, Device device) {
    std::vector<BuiltChain> chains;
    for (const Method method : methods_by_preference) {
      if (device == Device::cpu ? method != Method::host_clock
                                : method == Method::span || method == Method::host_clock || !wants(method)) {
        continue;
      }
      bool needs_floor = device == Device::gpu && std::ranges::count(run_.floors, method, &Floor::method) == 0;
      for (const Candidate& candidate : candidates) {
        if (candidate.part.device != device) continue;
        attempt(candidate,
                method == Method::eager || device == Device::cpu ? "times" : "times in a graph (try --methods eager)",
                [&] {
                  TimedCase timed{candidate.part.which, method, settings_.cold_weights};
                  chains.push_back({&candidate, timed, worker_.build_chain(timed)});
                  timed.empty_kernel = true;
                  if (std::exchange(needs_floor, false))
                    chains.push_back({&candidate, timed, worker_.build_chain(timed)});
                });
      }
    }
    return chains;
  }

  RoundPolicy round_policy(const std::vector<BuiltChain>& chains) const {
    constexpr size_t most_quick_verdicts = 32;
    const bool on_gpu = chains.front().candidate->part.device == Device::gpu;
    const bool named = std::ranges::any_of(chains, [](const auto& chain) { return chain.candidate->tier->named; });
    RoundPolicy policy{settings_.rounds};
    if (!on_gpu && !named) policy = {settings_.rounds, 0.1, 1};
    if (!settings_.quick || settings_.rounds > 0) return policy;
    if (!on_gpu) return {0, 0, 0.5};
    return {chains.size() <= most_quick_verdicts ? fewest_rounds_for_interval : 3};
  }

  // Interleaves their chains on one device. Returns false if a crash took the chains with it.
  bool time_chains(std::span<const Candidate> candidates, Device device) {
    const int64_t crashes_before = crashes();
    const std::vector<BuiltChain> chains = build_chains(candidates, device);
    if (chains.empty()) return true;
    GpuObservation observation{candidates.front().which.batch_size};
    show_progress(fmt::format("timing chains at M = {}", observation.batch_size));
    // Any request after a crash could reach a new worker, which has no chains.
    const auto is_intact = [&] { return crashes() == crashes_before; };
    const Samples samples = run_rounds(chains.size(), round_policy(chains), shuffler_, [&](size_t index) {
      Replay replay;
      if (is_intact())
        attempt(*chains[index].candidate, "chain times", [&] { replay = worker_.replay_chain(chains[index].id); });
      observation.clocks_mhz.push_back(replay.clock_mhz);
      return replay.microseconds;
    });
    if (device == Device::gpu && is_intact()) {
      attempt(*chains.back().candidate, "chain times",
              [&] { observation.watch = worker_.watch_gpu(observations_.empty() && !settings_.quick); });
      if (is_intact()) observations_.push_back(std::move(observation));
    }
    worker_.drop_chains();
    if (!is_intact()) return false;
    for (size_t index = 0; index < samples.size(); ++index) {
      const BuiltChain& chain = chains[index];
      if (chain.timed.empty_kernel) {
        run_.floors.push_back({chain.timed.method, quantile(samples[index], 0.5)});
      } else {
        record(*chain.candidate, chain.timed.method, samples[index]).rounds_us = samples[index];
      }
    }
    return true;
  }

  // The times stand without them.
  void measure_ceilings() {
    show_progress("measuring the card's ceilings");
    try {
      run_.ceilings = worker_.ceilings();
    } catch (const std::runtime_error& cause) {
      run_.warnings.push_back(fmt::format("The card's ceilings were not measured: {}.", cause.what()));
    }
  }

  void time_spans() {
    bool needs_floor = true;
    for (const Candidate& candidate : candidates_) {
      if (candidate.part.device != Device::gpu) continue;
      show_progress(fmt::format("tracing {} at M = {}", candidate.which.tier, candidate.which.batch_size));
      attempt(candidate, "spans", [&] {
        TimedCase timed{candidate.part.which, Method::span, settings_.cold_weights};
        const SpanReply spans = worker_.spans(timed);
        Timing& timing = record(candidate, Method::span, spans.microseconds);
        timing.kernels = spans.kernels;
        timing.kernel_times = spans.kernel_times;
        if (!spans.from_graph)
          add_once(candidate.tier->notes, "Its spans are of eager launches, and include the host's gaps between them.");
        timed.empty_kernel = true;
        if (std::exchange(needs_floor, false))
          run_.floors.push_back({Method::span, quantile(worker_.spans(timed).microseconds, 0.5)});
      });
    }
  }

  void conclude() {
    std::vector<std::string> baselines = stage_.baselines;
    baselines.insert(baselines.begin(), settings_.baseline);
    for (ProfiledTier& tier : run_.tiers) {
      baselines.push_back(tier.name);
      const auto own = [&](const Timing& timing) { return timing.tier == tier.name; };
      // What a tier did before it crashed is not worth quoting.
      if (tier.verdict == Verdict::crashed) std::erase_if(run_.timings, own);
      for (const int64_t size : settings_.batch_sizes) {
        const auto timed = [&](const Timing& timing) { return own(timing) && timing.batch_size == size; };
        tier.cases_run += std::any_of(run_.timings.begin(), run_.timings.end(), timed) ? 1 : 0;
      }
      if (tier.cases_run > 0) {
        if (tier.cases_declined > 0)
          tier.notes.push_back(fmt::format("It declined {}: {}.",
                                           counted(tier.cases_declined, stage_.per_token ? "batch size" : "case"),
                                           tier.reason));
        tier.verdict = Verdict::pass;
        tier.reason.clear();
      } else if (tier.verdict == Verdict::skipped && tier.cases_declined >= std::ssize(settings_.batch_sizes)) {
        tier.verdict = Verdict::unsupported;
      } else if (tier.reason.empty()) {
        tier.reason = tier.notes.empty() ? "it has nothing to time at that stage" : tier.notes.front();
      }
    }
    add_speedups(run_, baselines);
    add_limits(run_);
  }

  const ProfileSettings& settings_;
  const StageInfo& stage_;
  Workload& workload_;
  WorkerClient& worker_;
  ProfileRun run_;
  std::vector<std::pair<ProfiledTier*, TierInfo>> opened_;
  std::vector<Candidate> candidates_;
  std::vector<GpuObservation> observations_;
  int64_t largest_weight_ = 0;  // in bytes
  Random shuffler_{0};
};

}  // namespace

ProfileRun profile_workload(Workload& workload, const std::vector<ListedTier>& tiers, const ProfileSettings& settings,
                            WorkerClient& worker) {
  return Profiler(settings, workload, worker).profile(tiers);
}

}  // namespace routerlab
