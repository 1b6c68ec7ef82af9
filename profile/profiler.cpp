#include "profile/profiler.h"

#include <algorithm>
#include <numeric>

#include "core/names.h"
#include "core/progress.h"
#include "core/random.h"
#include "profile/statistics.h"
#include "runtime/timing_client.h"

namespace routerlab {
namespace {

// One tier doing one stage at one batch size.
struct Candidate {
  ProfiledTier* tier;
  Case which;
};

class Profiler {
 public:
  Profiler(const ProfileSettings& settings, WorkerClient& worker) : settings_(settings), worker_(worker) {}

  ProfileRun profile(const std::vector<ListedTier>& tiers) && {
    run_.pdl = settings_.launch.pdl;
    run_.logits_dtype = settings_.launch.logits_dtype;
    run_.tiers.reserve(tiers.size());  // candidates point into it
    for (const ListedTier& tier : tiers) add_tier(tier);

    // Chains come before any tracing, which slows the launches after it.
    for (const int64_t size : settings_.batch_sizes) {
      while (!time_chains(size)) continue;
    }
    for (const Candidate& candidate : candidates_) time_alone(candidate);
    clear_progress();
    conclude();
    return std::move(run_);
  }

 private:
  bool wants(Method method) const { return std::count(settings_.methods.begin(), settings_.methods.end(), method) > 0; }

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
    if (!info) return;
    for (const int64_t size : settings_.batch_sizes) {
      Candidate candidate{&tier, {tier.name, info->stage.value_or(Stage::logits), size, settings_.launch}};
      attempt(candidate, "trial", [&] { add_candidates(candidate); });
    }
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
    const Stage covered = tier.stage = worker_.run(candidate.which, 1).stage;
    for (const Stage stage : {Stage::logits, Stage::gate, Stage::route}) {
      candidate.which.stage = stage;
      const bool can = stage == covered || (stage == Stage::route && covered == Stage::logits);
      if (can && settings_.stage.value_or(stage) == stage && worker_.declines(candidate.which).empty()) {
        candidates_.push_back(candidate);
      }
    }
    if (tier.device == Device::gpu && covered != Stage::gate && run_.weight_copies == 0) {
      const Rotation rotation = timer_.rotation();
      run_.weight_copies = rotation.copies;
      run_.rotation_bytes = rotation.bytes;
      run_.cold_weights = rotation.bytes > 2 * worker_.environment().l2_bytes;
    }
  }

  Timing& record(const Candidate& candidate, Method method, const std::vector<double>& microseconds) {
    run_.timings.push_back({candidate.which.tier, candidate.which.stage, method, candidate.which.batch_size});
    summarize_samples(microseconds, run_.timings.back());
    return run_.timings.back();
  }

  // Interleaves every chain of one batch size in shuffled rounds. Returns false if a crash took the chains with it.
  bool time_chains(int64_t size) {
    struct Chain {
      const Candidate* candidate;
      Method method;
      int id;
      std::vector<double> samples;
    };
    std::vector<Chain> chains;
    const auto crashes = [&] {
      return std::count_if(run_.tiers.begin(), run_.tiers.end(),
                           [](const auto& tier) { return tier.verdict == Verdict::crashed; });
    };
    const auto crashes_before = crashes();
    show_progress(fmt::format("timing chains at M = {}", size));
    for (const Candidate& candidate : candidates_) {
      if (candidate.which.batch_size != size || candidate.tier->device != Device::gpu) continue;
      for (const Method method : {Method::behind_producer, Method::back_to_back}) {
        if (!wants(method)) continue;
        attempt(candidate, "chain times", [&] {
          chains.push_back({&candidate, method, timer_.build_chain(candidate.which, method), {}});
        });
      }
    }

    std::vector<size_t> order(chains.size());
    std::iota(order.begin(), order.end(), 0);
    const int rounds = settings_.quick ? 3 : size < 2048 && run_.weight_copies <= long_chain_calls ? 11 : 5;
    for (int round = 0; round < rounds; ++round) {
      for (int64_t i = std::ssize(order) - 1; i > 0; --i) std::swap(order[i], order[shuffler_.below(i + 1)]);
      for (size_t i = 0; i < order.size() && crashes() == crashes_before; ++i) {
        Chain& chain = chains[order[i]];
        attempt(*chain.candidate, "chain times", [&] { chain.samples.push_back(timer_.replay_chain(chain.id)); });
      }
    }
    if (!chains.empty()) timer_.drop_chains();
    if (crashes() != crashes_before) return false;
    for (const Chain& chain : chains) {
      if (!chain.samples.empty()) record(*chain.candidate, chain.method, chain.samples);
    }
    return true;
  }

  void time_alone(const Candidate& candidate) {
    show_progress(fmt::format("timing {} at M = {}", candidate.which.tier, candidate.which.batch_size));
    if (candidate.tier->device == Device::cpu) {
      attempt(candidate, "host times", [&] {
        record(candidate, Method::host_clock, timer_.host_times(candidate.which, settings_.quick ? 0.005 : 0.03));
      });
    } else if (wants(Method::span)) {
      attempt(candidate, "spans", [&] {
        const SpanReply spans = timer_.spans(candidate.which);
        record(candidate, Method::span, spans.microseconds).kernels = spans.kernels;
        if (!spans.from_graph)
          add_once(candidate.tier->notes, "Its spans are of eager launches, and include the host's gaps between them.");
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
    add_speedups(run_.timings, baselines);
  }

  const ProfileSettings& settings_;
  WorkerClient& worker_;
  TimingClient timer_{worker_};
  ProfileRun run_;
  std::vector<Candidate> candidates_;
  Random shuffler_{0};
};

}  // namespace

ProfileRun profile_fixture(const Fixture& fixture, const Matrix& gate_logits, const std::vector<ListedTier>& tiers,
                           const ProfileSettings& settings, WorkerClient& worker) {
  worker.load(fixture.router, fixture.tokens, &gate_logits);
  return Profiler(settings, worker).profile(tiers);
}

}  // namespace routerlab
