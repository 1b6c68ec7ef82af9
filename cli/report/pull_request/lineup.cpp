#include "cli/report/pull_request/lineup.h"

#include <algorithm>
#include <chrono>
#include <deque>

#include "core/support/names.h"
#include "core/support/progress.h"
#include "profile/profiler.h"
#include "reports/pages/sections.h"
#include "reports/print/printable.h"
#include "reports/pull_request/contests.h"
#include "verify/engine/verifier.h"

namespace routerlab::cli {
namespace {

constexpr int64_t trial_tokens = 512;
constexpr int trial_rounds = 3;
constexpr double least_lead = 1.03;      // three rounds cannot show less
constexpr double allowances_in_all = 6;  // the search ends after this many times what one peer may take
constexpr size_t most_peers = 4;

// Microseconds, by stage and batch size.
using Times = std::map<std::pair<std::string, int64_t>, double>;

struct Attempt {
  ProfiledTier tier;
  Times times;
  bool ran_out_of_time = false;
  bool was_judged = false;
};

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

std::string package_of(const std::string& tier) { return tier.substr(0, tier.find('-')); }

// What the engine runs, then the stage's usual baselines, then whatever else can do the work.
std::vector<std::string> possible_baselines(const StageInfo& stage) {
  std::vector<std::string> names;
  if (std::ranges::count(stage.tiers, "vllm", &RegisteredTier::name) > 0) names.emplace_back("vllm");
  for (const std::string& name : stage.baselines) add_once(names, name);
  for (const ListedTier& tier : list_tiers("peers,all", stage)) add_once(names, tier.name);
  return names;
}

// By the number of sizes at which each is the quickest, and quicker than `to_beat`.
std::map<std::string, int> winners(const std::vector<Attempt>& attempts, const Times& to_beat) {
  std::map<Times::key_type, const Attempt*> quickest;
  for (const Attempt& attempt : attempts) {
    for (const auto& [key, time] : attempt.times) {
      const Attempt*& best = quickest[key];
      if (best == nullptr || least_lead * time < best->times.at(key)) best = &attempt;
    }
  }
  std::map<std::string, int> wins;
  for (const auto& [key, best] : quickest) {
    if (!to_beat.contains(key) || least_lead * best->times.at(key) < to_beat.at(key)) ++wins[best->tier.name];
  }
  return wins;
}

class Scout {
 public:
  Scout(const ProfileOptions& options, const LineupRequest& request, WorkerClient& worker)
      : options_(options), request_(request), worker_(worker), lineup_{request.baseline} {}

  Lineup choose() && {
    std::vector<RouterSpec> seen;
    for (const FixtureSource& source : options_.source.sources(trial_tokens)) {
      if (std::ranges::count(seen, source.outline.spec) > 0) continue;
      seen.push_back(source.outline.spec);
      setup_ = timed_setup(options_, source);
      trial_ = setup_->trial(source.open(), 0, setup_->tokens(std::min(source.outline.tokens, trial_tokens)));
      const Times baseline = lineup_.baseline.empty() ? find_baseline() : attempt(lineup_.baseline, step_).times;
      if (request_.peers.empty() && !lineup_.baseline.empty()) break;
      if (!lineup_.baseline.empty()) find_peers(baseline);
    }
    clear_progress();
    if (lineup_.baseline.empty())
      throw machine_unable("no other tier does the candidate's work here: name one to beat with --baseline");
    for (const auto& [name, count] : wins_) lineup_.peers.push_back(name);
    std::ranges::stable_sort(lineup_.peers, std::greater(), [&](const std::string& name) { return wins_[name]; });
    lineup_.peers.resize(std::min(lineup_.peers.size(), most_peers));
    return std::move(lineup_);
  }

 private:
  // A size at a time, so that a peer which compiles for each can be stopped.
  Attempt attempt(const std::string& name, const std::optional<std::string>& step) {
    worker_.environment();  // starting Python is not the peer's time
    const Stopwatch stopwatch;
    ProfileSettings settings{&stage_, {}, step, options_.launch_settings(*setup_), {request_.method}};
    settings.quick = true;
    settings.rounds = trial_rounds;
    Attempt result;
    for (const int64_t size : setup_->batch_sizes) {
      settings.batch_sizes = {size};
      ProfileRun run;
      try {
        run = profile_workload(*trial_, {{name, true}}, settings, worker_);
      } catch (const Error& error) {
        run.tiers = {{{.name = name, .verdict = Verdict::crashed, .reason = error.what()}}};
      }
      const ProfiledTier& tier = run.tiers.front();
      if (result.times.empty() || has_failed(tier)) result.tier = tier;
      for (const Timing& timing : run.timings) result.times[{timing.stage, size}] = timing.median_us;
      const bool is_finished = !has_failed(tier) && size == setup_->batch_sizes.back();
      result.ran_out_of_time = !is_finished && stopwatch.seconds() >= request_.peer_seconds;
      if (has_failed(tier) || result.ran_out_of_time || tier.device != request_.device) {
        result.times.clear();
        break;
      }
    }
    return result;
  }

  bool is_candidate(const std::string& name) const { return std::ranges::count(request_.candidates, name) > 0; }

  void pass_over(ProfiledTier tier, std::string reason) {
    tier.verdict = Verdict::skipped;
    tier.reason = std::move(reason);
    tier.notes.clear();
    lineup_.passed_over.push_back({setup_->source.outline.spec, std::move(tier)});
  }

  // A baseline that is slow to compile is waited for later.
  Times find_baseline() {
    for (const std::string& name : possible_baselines(stage_)) {
      if (is_candidate(name)) continue;
      const Attempt tried = attempt(name, step_);
      if (!tried.times.empty() || tried.ran_out_of_time) {
        lineup_.baseline = name;
        return tried.times;
      }
      if (has_failed(tried.tier))
        pass_over(tried.tier, fmt::format("{}: {}", not_compared, last_line(tried.tier.reason)));
    }
    return {};
  }

  // The step at which a peer competes: that in hand, or its own half of it. Nothing if it takes none of the work.
  // This loads the peer, and compiles nothing.
  std::optional<std::string> part_of(const std::string& name) {
    ProfiledTier tier{{name}};
    try {
      const bool has_halves = stage_.pair && step_ == stage_.name;
      const auto info = open_tier(worker_, *trial_, {name, true}, stage_, has_halves ? std::nullopt : step_, tier);
      if (info && info->device == request_.device) {
        std::string step = has_halves ? tier.stage : step_.value_or(stage_.name);
        for (const int64_t size : setup_->batch_sizes) {
          for (const Variant& variant : trial_->variants(size)) {
            if (!variant.step.empty() && !info->does(variant.step)) continue;
            const Case which{name, variant.step.empty() ? step : variant.step, size, options_.launch_settings(*setup_),
                             variant};
            if (worker_.on(trial_->problem(which)).declines(which).empty()) return step;
          }
        }
      }
    } catch (const std::runtime_error& error) {
      tier.verdict = Verdict::crashed;
      tier.reason = error.what();
    }
    if (has_failed(tier)) pass_over(tier, fmt::format("{}: {}", not_compared, last_line(tier.reason)));
    return std::nullopt;
  }

  // Returns those that ran, by step.
  std::map<std::string, std::vector<Attempt>> try_peers(std::deque<std::string> names) {
    std::map<std::string, std::vector<Attempt>> ran;
    for (; !names.empty(); names.pop_front()) {
      const std::string name = names.front();
      const std::optional<std::string> part = part_of(name);
      if (!part) continue;
      if (search_->seconds() > allowances_in_all * request_.peer_seconds) {
        pass_over({{name}}, fmt::format("{}: the search had run out of time. Raise --peer-timeout", not_compared));
        continue;
      }
      Attempt tried = attempt(name, stage_.pair ? part : step_);
      if (tried.ran_out_of_time) {
        pass_over(tried.tier, fmt::format("{}: it took over {:g} s to compile and run. Raise --peer-timeout",
                                          not_compared, request_.peer_seconds));
        // Its package's other kernels are likely to be as slow, and must not use up the others' time.
        std::stable_partition(names.begin() + 1, names.end(),
                              [&](const std::string& other) { return package_of(other) != package_of(name); });
      } else if (has_failed(tried.tier)) {
        pass_over(tried.tier, fmt::format("{}: {}", not_compared, last_line(tried.tier.reason)));
      } else if (!tried.times.empty()) {
        // One that shows only by running that it is a first half was timed with a second half of ours.
        if (stage_.pair && stage_.is_first(tried.tier.stage) && part == stage_.name)
          tried = attempt(name, tried.tier.stage);
        if (!tried.times.empty()) ran[stage_.pair ? tried.tier.stage : *part].push_back(std::move(tried));
      }
    }
    return ran;
  }

  // Why one batch of its outputs is wrong, or nothing.
  std::string fault_of(const Attempt& tried) {
    const int64_t size = std::next(tried.times.begin(), std::ssize(tried.times) / 2)->first.second;
    const VerifySettings settings{.judge = &options_.stage().judge,
                                  .batch_sizes = {size},
                                  .checks = {stage_.value_checks.begin(), stage_.value_checks.end()},
                                  .step = stage_.pair ? std::optional(tried.tier.stage) : std::nullopt,
                                  .launch = options_.launch_settings(*setup_),
                                  .quick = true,
                                  .later_chunk = true};  // or its kernels would be traced, which slows later launches
    const TierResult result = verify_trial(*trial_, {{tried.tier.name, true}}, settings, worker_).run.tiers.front();
    return has_failed(result) ? "it failed: " + last_line(result.reason) : "";
  }

  // One that is quick because it is wrong must not hide the next.
  std::map<std::string, int> sound_winners(std::vector<Attempt>& attempts, const Times& to_beat) {
    while (true) {
      std::map<std::string, int> wins = winners(attempts, to_beat);
      const auto next = std::ranges::find_if(
          attempts, [&](const Attempt& one) { return wins.contains(one.tier.name) && !one.was_judged; });
      if (next == attempts.end()) return wins;
      next->was_judged = true;
      const std::string fault = fault_of(*next);
      if (fault.empty()) continue;
      pass_over(next->tier, fmt::format("{}: {}", not_compared, fault));
      attempts.erase(next);
    }
  }

  void find_peers(const Times& baseline) {
    std::vector<std::string> usual = request_.peers == "peers" ? stage_.baselines : std::vector<std::string>();
    usual.push_back(request_.peers);
    std::deque<std::string> names;
    for (const ListedTier& tier : list_tiers(join(usual, ","), stage_)) {
      if (tier.name != lineup_.baseline && !is_candidate(tier.name)) names.push_back(tier.name);
    }
    if (!search_) search_.emplace();
    auto ran = try_peers(std::move(names));
    std::vector<Attempt>& whole = ran[step_.value_or(stage_.name)];
    if (stage_.pair && step_ == stage_.name) {
      // With every second half, since one may decline the type that the first gives it.
      std::deque<std::string> pairs;
      for (const auto& [first, count] : sound_winners(ran[stage_.pair->first], {})) {
        for (const Attempt& second : ran[stage_.pair->second]) pairs.push_back(first + "+" + second.tier.name);
      }
      std::ranges::move(try_peers(std::move(pairs))[stage_.name], std::back_inserter(whole));
    }
    for (const auto& [name, count] : sound_winners(whole, baseline)) wins_[name] += count;
    for (const Attempt& one : whole) pass_over(one.tier, std::string(no_quicker));
  }

  const ProfileOptions& options_;
  const LineupRequest& request_;
  WorkerClient& worker_;
  Lineup lineup_;
  const StageInfo& stage_ = options_.stage().info();
  const std::optional<std::string> step_ = options_.chosen_step();
  std::optional<Stopwatch> search_;
  std::unique_ptr<Setup> setup_;
  std::shared_ptr<Trial> trial_;
  std::map<std::string, int> wins_;
};

}  // namespace

void Lineup::note_in(ProfileRun& run) const {
  const size_t timed = run.tiers.size();
  for (const PassedOver& one : passed_over) {
    if (one.spec == run.fixture.spec && std::ranges::count(run.tiers, one.tier.name, &ProfiledTier::name) == 0)
      run.tiers.push_back(one.tier);
  }
  for (size_t i = 0; i < run.tiers.size(); ++i) {
    ProfiledTier& tier = run.tiers[i];
    if (i < timed && std::ranges::count(peers, tier.name) == 0) continue;
    tier.named = false;
    tier.details = tier.details.with({{peer_key, true}});
  }
}

std::unique_ptr<WorkerClient> start_trial_worker(const LineupRequest& request, const StageInfo& stage) {
  if (!request.baseline.empty() && request.peers.empty()) return nullptr;
  const std::string tiers = request.baseline.empty() ? "peers" : request.baseline + "," + request.peers;
  auto worker =
      std::make_unique<WorkerClient>(WorkerOptions{needs_python(list_tiers(tiers, stage)), request.peer_seconds});
  worker->start();
  return worker;
}

Lineup choose_lineup(const ProfileOptions& options, const LineupRequest& request,
                     std::unique_ptr<WorkerClient> worker) {
  if (!request.baseline.empty() && request.peers.empty()) return {request.baseline};
  tell("choosing {}",
       request.peers.empty() ? "the baseline" : "the peers to compare with; --peers none leaves this out");
  Lineup lineup = Scout(options, request, *worker).choose();
  for (const PassedOver& one : lineup.passed_over) {
    if (one.tier.reason.starts_with(not_compared))
      tell("note: {} was {}", printable(one.tier.name), printable(one.tier.reason));
  }
  return lineup;
}

std::unique_ptr<Setup> timed_setup(const RunOptions& options, const FixtureSource& source) {
  return options.set_up(source, false, false, options.quick ? quickly_timed_sizes : usual_timed_sizes);
}

}  // namespace routerlab::cli
