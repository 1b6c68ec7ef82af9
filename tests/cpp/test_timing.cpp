// Statistics, rounds, the attribution of trace records and what follows from times, on made-up numbers.
#include <set>

#include "core/results/statistics.h"
#include "fixtures/synthesize.h"
#include "profile/interference.h"
#include "profile/roofline.h"
#include "profile/rounds.h"
#include "reports/pages/profile/crossovers.h"
#include "runtime/protocol/trace_records.h"
#include "stages/route/trial.h"
#include "tests/cpp/catch.h"

using namespace routerlab;

namespace {

Timing timing_of(const std::vector<double>& rounds, const std::string& tier = "a", int64_t size = 1,
                 Method method = Method::behind_producer) {
  Timing timing{tier, "route", method, size};
  summarize_samples(rounds, timing);
  timing.rounds_us = rounds;
  return timing;
}

Timing steady(double microseconds, const std::string& tier = "a", int64_t size = 1,
              Method method = Method::behind_producer) {
  return timing_of(std::vector(13, microseconds), tier, size, method);
}

// On a machine that drifts by 20% over the run, with noise, and now and then a call that takes twice as long.
std::optional<Speed> simulated_verdict(uint64_t seed, double slowdown, double noise) {
  Random random(seed), shuffler(seed, 1);
  double calls = 0;
  const Samples samples = run_rounds(2, {.budget_seconds = 1e9}, shuffler, [&](size_t candidate) {
    const double drift = 1 + 0.1 * std::sin(++calls / 20);
    return 3 * (candidate == 1 ? slowdown : 1) * drift * (1 + noise * random.bell()) * (random.below(100) == 0 ? 2 : 1);
  });
  return speedup_over(timing_of(samples[0]), timing_of(samples[1]))->verdict;
}

TraceRecord record(const char* name, uint64_t start, uint64_t end) { return {{name}, start, end}; }

}  // namespace

TEST_CASE("the interval on a median has the ranks of the sign test") {
  const auto ranks = [](int count) {
    std::vector<double> samples;
    for (int rank = count; rank > 0; --rank) samples.push_back(rank);
    const std::optional<Interval> interval = median_interval(samples);
    return interval ? fmt::format("{} {}", interval->low, interval->high) : "none";
  };
  CHECK(ranks(0) == "none");
  CHECK(ranks(fewest_rounds_for_interval - 1) == "none");
  CHECK(ranks(fewest_rounds_for_interval) == "1 9");  // 2 / 2^9 = 0.0039
  CHECK(ranks(12) == "1 12");                         // 2 x 13 / 2^12 = 0.0063 for the next rank
  CHECK(ranks(13) == "2 12");                         // 2 x 14 / 2^13 = 0.0034
  CHECK(ranks(100) == "36 65");
  CHECK(ranks(10000) == "4860 5141");
}

TEST_CASE("a verdict needs both an interval clear of 1 and an effect of 1%") {
  CHECK(speedup_over(steady(3.04), steady(3))->verdict == Speed::faster);
  CHECK(speedup_over(steady(3), steady(3.04))->verdict == Speed::slower);
  CHECK(speedup_over(steady(3.02), steady(3))->verdict == Speed::no_difference);
  CHECK(speedup_over(steady(3), steady(3.02))->verdict == Speed::no_difference);
  const Timing erratic = timing_of({2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 4, 4});
  CHECK(speedup_over(steady(3), erratic)->verdict == Speed::no_difference);
  CHECK(!speedup_over(timing_of({6, 6, 6}), timing_of({3, 3, 3}))->verdict);
  CHECK(!speedup_over(steady(3), steady(-0.1)));
}

TEST_CASE("under drift and outliers, equals are rarely called different and a 5% slowdown is found") {
  for (const double noise : {0.003, 0.03}) {
    int different = 0, found = 0;
    for (uint64_t seed = 0; seed < 400; ++seed) {
      different += simulated_verdict(seed, 1, noise) != Speed::no_difference ? 1 : 0;
      found += simulated_verdict(seed, 1.05, noise) == Speed::slower ? 1 : 0;
    }
    CHECK(different <= 8);
    CHECK(found >= 380);
  }
}

TEST_CASE("every round has each candidate once, in changing order") {
  Random shuffler(0);
  std::vector<size_t> calls;
  const Samples samples = run_rounds(3, {.fixed_rounds = 60}, shuffler, [&](size_t candidate) {
    calls.push_back(candidate);
    return static_cast<double>(candidate);
  });
  CHECK(samples.at(2) == std::vector(60, 2.0));
  std::set<std::vector<size_t>> orders;
  for (auto round = calls.begin(); round != calls.end(); round += 3) orders.emplace(round, round + 3);
  CHECK(orders.size() == 6);
}

TEST_CASE("the pilot asks for more rounds where times are noisy, as far as time allows") {
  const Samples quiet = {{3, 3.001, 3}}, noisy = {{3, 3.05, 3.02}};
  CHECK(rounds_after_pilot(quiet, 1e-3, {}) == 13);
  CHECK(rounds_after_pilot(noisy, 1e-3, {}) > 50);
  CHECK(rounds_after_pilot(noisy, 0.025, {}) == 20);
  CHECK(rounds_after_pilot(noisy, 1, {}) == fewest_rounds_for_interval);
  CHECK(rounds_after_pilot(noisy, 10, {}) == 0);
}

TEST_CASE("records go to the call whose marker they follow, and overlapping kernels are not summed") {
  const std::vector<TracedCall> calls = split_at_markers(
      {record("gate", 3500, 6000), record("sweep", 100, 900), record("ns::routerlab_marker()", 7000, 7800),
       record("logits", 3000, 5000), record("routerlab_marker", 1000, 1800), record("long", 9000, 13000),
       record("within", 9500, 10000)},
      0);
  REQUIRE(calls.size() == 2);
  CHECK(calls[0].kernels == std::vector<KernelLaunch>{{"logits"}, {"gate"}});
  CHECK(calls[0].span_microseconds == 3.0);
  CHECK(calls[0].times[1].start_us == 0.5);
  CHECK(calls[0].times[1].duration_us == 2.5);
  CHECK(calls[1].span_microseconds == 4.0);
}

TEST_CASE("a trace that cannot be trusted is refused") {
  const TraceRecord marker = record(marker_name, 1, 2);
  CHECK_THROWS_WITH(split_at_markers({marker}, 3), ContainsSubstring("dropped 3"));
  CHECK_THROWS_WITH(split_at_markers({marker, record("k", 0, 0)}, 0), ContainsSubstring("without times"));
  CHECK_THROWS_WITH(split_at_markers({}, 0), ContainsSubstring("another profiler"));
  const TracedCall one{{{"k"}}, {{0, 2}}, 2}, other{{{"j"}}, {{0, 9}}, 9};
  CHECK(summarize_spans({other, one, one}, 3).microseconds == std::vector{2.0, 2.0});
  CHECK_THROWS_WITH(summarize_spans({one, one}, 3), ContainsSubstring("lost"));
  CHECK_THROWS_WITH(summarize_spans({one, one, other}, 3), ContainsSubstring("change from call to call"));
  CHECK_THROWS_WITH(summarize_spans({{}, {}}, 2), ContainsSubstring("no work"));
}

TEST_CASE("throttling and other processes become warnings") {
  const GpuObservation calm{1, std::vector(20, 1980.0), {1, 1, 1980}};
  GpuObservation other = calm;
  other.batch_size = 8;
  const auto warnings = [](const std::vector<GpuObservation>& observations) {
    ProfileRun run;
    add_interference(run, observations);
    return fmt::format("{}:{}", run.warnings.size(), run.warnings.empty() ? "" : run.warnings.front());
  };
  other.clocks_mhz[0] = 900;
  CHECK(warnings({calm, other}) == "0:");
  other.clocks_mhz.assign(20, 2100);
  CHECK(warnings({calm, other}) == "0:");
  other.clocks_mhz.assign(20, 1500);
  CHECK_THAT(warnings({calm, other}),
             ContainsSubstring("1:The GPU throttled at M = 8: its clock fell from 1980 to 1500"));
  CHECK_THAT(warnings({other}), ContainsSubstring("1:The GPU ran at no more than 1500 of its 1980 MHz"));
  other = calm;
  other.watch.processes = 2;
  CHECK_THAT(warnings({other}), ContainsSubstring("1:Another process has the GPU open"));
  other.watch.longest_pause_us = 2100;
  CHECK_THAT(warnings({other}), ContainsSubstring("1:Another process ran on the GPU at M = 1"));
}

TEST_CASE("the limit that binds moves from launch to memory to compute") {
  ProfileRun run{.floors = {{Method::behind_producer, 0.5}}, .ceilings = Ceilings{3e12, 800e12}};
  for (const auto& [size, experts] : {std::pair{1, 128}, {8192, 128}, {8192, 1024}}) {
    run.timings.push_back(steady(100, "a", size));
    RouteTrial trial(synthesize({"shape", {2880, experts, {.top_k = 4}}}, 1, 0));
    const Work work = trial.work("route", {.which = {.batch_size = size}, .signature = trial.problem({})->tensors});
    run.timings.back().bytes = work.bytes;
    run.timings.back().flops = work.flops;
  }
  add_limits(run);
  CHECK(run.timings[0].bytes == 2 * 2880 * 129 + 32);
  CHECK(run.timings[0].flops == 2 * 2880 * 128);
  CHECK(run.timings[0].limit == Limit::launch);
  CHECK(run.timings[1].limit == Limit::memory);
  CHECK(run.timings[1].limit_us == Approx(16.06).epsilon(0.001));
  CHECK(run.timings[2].limit == Limit::compute);
}

TEST_CASE("a dispatch changes tier only where another is really faster") {
  ProfileRun run;
  const auto add = [&](const std::string& tier, const std::vector<double>& times,
                       Method method = Method::behind_producer) {
    for (size_t i = 0; i < times.size(); ++i)
      run.timings.push_back(steady(times[i], tier, int64_t{1} << 2 * i, method));
  };
  add("small", {1, 2});
  add("middle", {2, 3, 3, 5.02, 9});
  add("large", {5, 5, 5, 5, 5});
  add("small@1/large", {0.5});
  const auto dispatch = [&](const std::vector<std::string>& tiers) {
    return best_dispatch(run, "route", Method::behind_producer, tiers);
  };
  CHECK(dispatch({"small", "middle", "large", "small@1/large"})->tiers == "small@1-4/middle@5-64/large");
  CHECK(crossovers_text(*dispatch({"small", "large"})) == "small gives way to large between M = 4 and 16");
  CHECK(!dispatch({"large"}));
  run.timings.at(5) = steady(4, "middle", 64);
  CHECK(dispatch({"middle", "large"})->crossovers.at(0).estimate == Approx(64 + 192.0 / 5));

  add("small", {1, 2}, Method::back_to_back);
  add("middle", {0.5, 1.99}, Method::back_to_back);
  CHECK(rank_reversals(run, "route", {"small", "middle"}) ==
        std::vector<std::string>{
            "Stage route, M = 1: small beats middle behind a producer, but loses to it back to back."});
}
