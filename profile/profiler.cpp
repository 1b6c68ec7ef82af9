#include "profile/profiler.h"

#include <algorithm>
#include <utility>

#include "core/results/statistics.h"
#include "core/support/names.h"
#include "core/support/progress.h"
#include "profile/interference.h"
#include "profile/roofline.h"
#include "profile/rounds.h"
#include "runtime/client/timing_client.h"

namespace routerlab {
namespace {

// One tier doing one stage at one batch size.
struct Candidate {
  ProfiledTier* tier;
  Case which;
  DType logits_dtype = DType::fp32;
};

struct BuiltChain {
  const Candidate* candidate;
  TimedCase timed;
  int id;
};

// A crash took the worker's chains with it.
struct ChainsLost {};

class Profiler {
 public:
  Profiler(const ProfileSettings& settings, const RouterSpec& spec, WorkerClient& worker)
      : settings_(settings), spec_(spec), worker_(worker) {}

  ProfileRun profile(const std::vector<ListedTier>& tiers) && {
    run_.pdl = settings_.launch.pdl;
    run_.logits_dtype = settings_.launch.logits_dtype;
    run_.tiers.reserve(tiers.size());  // candidates point into it
    for (const ListedTier& tier : tiers) add_tier(tier);

    for (const int64_t size : settings_.batch_sizes) {
      for (const auto& [tier, stage] : opened_) try_tier(*tier, stage, size);
      for (const Device device : {Device::gpu, Device::cpu}) {
        while (!time_chains(size, device)) continue;
      }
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
    return std::ranges::any_of(candidates_, [](const Candidate& one) { return one.tier->device == Device::gpu; });
  }

  int64_t crashes() const { return std::ranges::count(run_.tiers, Verdict::crashed, &ProfiledTier::verdict); }

  // If `work` does not finish, the tier's result says why.
  template <class Work>
  void attempt(const Candidate& candidate, const char* what, Work work) {
    ProfiledTier& tier = *candidate.tier;
    if (tier.verdict == Verdict::crashed) return;
    try {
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
            {{listed.name, Stage::route, Device::recording, true, Verdict::unsupported, "a recording cannot be timed"},
             {}});
      }
      return;
    }
    show_progress("loading " + listed.name);
    ProfiledTier& tier = run_.tiers.emplace_back();
    const std::optional<TierInfo> info = open_tier(worker_, listed, settings_.stage, tier);
    if (!info && tier.verdict == Verdict::unsupported && !listed.named) run_.tiers.pop_back();
    if (info) opened_.emplace_back(&tier, info->stage.value_or(Stage::logits));
  }

  // A slow CPU tier that came with `all` would otherwise take most of the run.
  bool has_grown_too_slow(const ProfiledTier& tier) const {
    const double limit_us = uses_gpu() ? 20e3 : 300e3;
    return !tier.named && tier.device == Device::cpu && std::ranges::any_of(run_.timings, [&](const Timing& timing) {
      return timing.tier == tier.name && timing.median_us > limit_us;
    });
  }

  void try_tier(ProfiledTier& tier, Stage stage, int64_t size) {
    if (has_grown_too_slow(tier)) {
      return add_once(tier.notes, "It is slow, so larger batches were left out. Name it in --tiers to time them.");
    }
    const Candidate candidate{&tier, {tier.name, stage, size, settings_.launch}};
    attempt(candidate, "trial", [&] { add_candidates(candidate); });
  }

  // A trial launch compiles what needs compiling, and shows which stage the tier covers at this size.
  void add_candidates(Candidate candidate) {
    ProfiledTier& tier = *candidate.tier;
    const std::string declined = worker_.declines(candidate.which);
    if (!declined.empty()) {
      if (tier.cases_declined++ == 0) tier.reason = declined;
      return;
    }
    show_progress(fmt::format("trying {} at M = {}", tier.name, candidate.which.batch_size));
    const RunReply trial = worker_.run(candidate.which, 1);
    const Stage covered = tier.stage = trial.stage;
    candidate.logits_dtype = trial.outputs.logits ? trial.outputs.logits.dtype() : trial.logits_dtype;
    for (const Stage stage : {Stage::logits, Stage::gate, Stage::route}) {
      candidate.which.stage = stage;
      const bool can = stage == covered || (stage == Stage::route && covered == Stage::logits);
      if (can && settings_.stage.value_or(stage) == stage && worker_.declines(candidate.which).empty()) {
        candidates_.push_back(candidate);
      }
    }
    if (tier.device == Device::gpu && covered != Stage::gate && run_.weight_copies == 0) note_rotation();
  }

  void note_rotation() {
    const Rotation rotation = settings_.cold_weights
                                  ? timer_.rotation()
                                  : Rotation{1, int64_t{spec_.hidden} * spec_.experts * size_of(spec_.weight_dtype)};
    run_.weight_copies = rotation.copies;
    run_.rotation_bytes = rotation.bytes;
    run_.cold_weights = rotation.copies > most_chain_calls || rotation.bytes > 2 * worker_.environment().l2_bytes;
  }

  Timing& record(const Candidate& candidate, Method method, const std::vector<double>& microseconds) {
    run_.timings.push_back({candidate.which.tier, candidate.which.stage, method, candidate.which.batch_size});
    Timing& timing = run_.timings.back();
    summarize_samples(microseconds, timing);
    count_work(timing, spec_, candidate.logits_dtype);
    return timing;
  }

  std::vector<BuiltChain> build_chains(int64_t size, Device device) {
    std::vector<BuiltChain> chains;
    for (const Method method : methods_by_preference) {
      if (device == Device::cpu ? method != Method::host_clock
                                : method == Method::span || method == Method::host_clock || !wants(method)) {
        continue;
      }
      bool needs_floor = device == Device::gpu && std::ranges::count(run_.floors, method, &Floor::method) == 0;
      for (const Candidate& candidate : candidates_) {
        if (candidate.which.batch_size != size || candidate.tier->device != device) continue;
        attempt(candidate,
                method == Method::eager || device == Device::cpu ? "times" : "times in a graph (try --methods eager)",
                [&] {
                  TimedCase timed{candidate.which, method, settings_.cold_weights};
                  chains.push_back({&candidate, timed, timer_.build_chain(timed)});
                  timed.empty_kernel = true;
                  if (std::exchange(needs_floor, false))
                    chains.push_back({&candidate, timed, timer_.build_chain(timed)});
                });
      }
    }
    return chains;
  }

  RoundPolicy round_policy(const std::vector<BuiltChain>& chains) const {
    constexpr size_t most_quick_verdicts = 32;
    const bool on_gpu = chains.front().candidate->tier->device == Device::gpu;
    const bool named = std::ranges::any_of(chains, [](const auto& chain) { return chain.candidate->tier->named; });
    RoundPolicy policy{settings_.rounds};
    if (!on_gpu && !named) policy = {settings_.rounds, 0.1, 1};
    if (!settings_.quick || settings_.rounds > 0) return policy;
    if (!on_gpu) return {0, 0, 0.5};
    return {chains.size() <= most_quick_verdicts ? fewest_rounds_for_interval : 3};
  }

  // Interleaves every chain of one batch size and device. Returns false if a crash took the chains with it.
  bool time_chains(int64_t size, Device device) {
    show_progress(fmt::format("timing chains at M = {}", size));
    const int64_t crashes_before = crashes();
    const std::vector<BuiltChain> chains = build_chains(size, device);
    if (chains.empty()) return true;
    GpuObservation observation{size};
    // Any request after a crash could reach a new worker, which has no chains.
    const auto checked = [&](const BuiltChain& chain, const auto& work) {
      if (crashes() == crashes_before) attempt(*chain.candidate, "chain times", work);
      if (crashes() != crashes_before) throw ChainsLost{};
    };
    Samples samples;
    try {
      samples = run_rounds(chains.size(), round_policy(chains), shuffler_, [&](size_t index) {
        Replay replay;
        checked(chains[index], [&] { replay = timer_.replay_chain(chains[index].id); });
        observation.clocks_mhz.push_back(replay.clock_mhz);
        return replay.microseconds;
      });
      if (device == Device::gpu) {
        checked(chains.back(),
                [&] { observation.watch = timer_.watch_gpu(observations_.empty() && !settings_.quick); });
        observations_.push_back(std::move(observation));
      }
    } catch (const ChainsLost&) {
      samples.clear();
    }
    timer_.drop_chains();
    for (size_t index = 0; index < samples.size(); ++index) {
      const BuiltChain& chain = chains[index];
      if (chain.timed.empty_kernel) {
        run_.floors.push_back({chain.timed.method, quantile(samples[index], 0.5)});
      } else {
        record(*chain.candidate, chain.timed.method, samples[index]).rounds_us = samples[index];
      }
    }
    return !samples.empty();
  }

  // The times stand without them.
  void measure_ceilings() {
    show_progress("measuring the card's ceilings");
    try {
      run_.ceilings = timer_.ceilings();
    } catch (const std::runtime_error& cause) {
      run_.warnings.push_back(fmt::format("The card's ceilings were not measured: {}.", cause.what()));
    }
  }

  void time_spans() {
    bool needs_floor = true;
    for (const Candidate& candidate : candidates_) {
      if (candidate.tier->device != Device::gpu) continue;
      show_progress(fmt::format("tracing {} at M = {}", candidate.which.tier, candidate.which.batch_size));
      attempt(candidate, "spans", [&] {
        TimedCase timed{candidate.which, Method::span, settings_.cold_weights};
        const SpanReply spans = timer_.spans(timed);
        Timing& timing = record(candidate, Method::span, spans.microseconds);
        timing.kernels = spans.kernels;
        timing.kernel_times = spans.kernel_times;
        if (!spans.from_graph)
          add_once(candidate.tier->notes, "Its spans are of eager launches, and include the host's gaps between them.");
        timed.empty_kernel = true;
        if (std::exchange(needs_floor, false))
          run_.floors.push_back({Method::span, quantile(timer_.spans(timed).microseconds, 0.5)});
      });
    }
  }

  void conclude() {
    std::vector<std::string> baselines = {settings_.baseline, "cublas", "cublas-fp32"};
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
          tier.notes.push_back(
              fmt::format("It declined {}: {}.", counted(tier.cases_declined, "batch size"), tier.reason));
        tier.verdict = Verdict::pass;
        tier.reason.clear();
      } else if (tier.verdict == Verdict::skipped && tier.cases_declined == std::ssize(settings_.batch_sizes)) {
        tier.verdict = Verdict::unsupported;
      } else if (tier.reason.empty()) {
        tier.reason = tier.notes.empty() ? "it has nothing to time at that stage" : tier.notes.front();
      }
    }
    add_speedups(run_, baselines);
    add_limits(run_);
  }

  const ProfileSettings& settings_;
  RouterSpec spec_;
  WorkerClient& worker_;
  TimingClient timer_{worker_};
  ProfileRun run_;
  std::vector<std::pair<ProfiledTier*, Stage>> opened_;
  std::vector<Candidate> candidates_;
  std::vector<GpuObservation> observations_;
  Random shuffler_{0};
};

}  // namespace

ProfileRun profile_fixture(const Fixture& fixture, const Matrix& gate_logits, const std::vector<ListedTier>& tiers,
                           const ProfileSettings& settings, WorkerClient& worker) {
  worker.load(fixture.router, fixture.tokens, &gate_logits);
  return Profiler(settings, spec_of(fixture.router, fixture.tokens), worker).profile(tiers);
}

}  // namespace routerlab
