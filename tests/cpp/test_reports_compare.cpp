#include "reports/compare/compare_results.h"
#include "reports/compare/comparison_report.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/test_reports_samples.h"

using namespace routerlab;
using namespace routerlab::testing;

namespace {

std::string report_of(const Results& before, const Results& after) {
  const Comparison comparison = compare_results(before, after);
  require_common_ground(comparison);
  return to_markdown(comparison_report(comparison));
}

}  // namespace

TEST_CASE("what counts as a change between two verify runs") {
  const VerifyResults before = sample_verify({passing_tier("a"), passing_tier("b")});
  VerifyResults after = before;
  TierResult& tier = after.runs[0].tiers[0];
  std::string expected;
  SECTION("bits") {
    tier.cases[0].outputs_hash = tier.cases[1].outputs_hash = "bbbb";
    expected = "a, M = 1-2: other bits";
  }
  SECTION("a grid") {
    tier.cases[2].kernels->at(0).grid[1] = 2;
    expected = "a, M = 8: grid of ns::gemm&lt;8&gt; was 4x1x1, is 4x2x1";
  }
  SECTION("a block") {
    tier.cases[2].kernels->at(0).block[0] = 64;
    expected = "was 128x1x1, is 64x1x1";
  }
  SECTION("one more kernel") {
    tier.cases[2].kernels->push_back(sample_kernel("copy"));
    expected = "became ns::gemm&lt;8&gt; + copy";
  }
  SECTION("a kernel's parameters") {
    tier.cases[2].kernels->at(0).name = "void ns::gemm<8>(int*)";
    expected = "became void ns::gemm&lt;8&gt;(int";
  }
  SECTION("a batch size that is now declined") {
    tier.cases[3].verdict = Verdict::unsupported;
    expected = "a, M = 64: ran before and not after";
  }
  SECTION("a verdict") {
    tier.verdict = Verdict::fail;
    expected = "the verdict was pass, is fail";
  }
  SECTION("a tier that is gone") {
    after.runs[0].tiers.pop_back();
    expected = "b: ran before and not after";
  }
  CHECK(changed(compare_results(before, after)));
  CHECK_THAT(report_of(before, after), ContainsSubstring(expected));
}

TEST_CASE("what is remarked on but is no change") {
  const VerifyResults before = sample_verify({passing_tier("a"), passing_tier("b")});
  VerifyResults after = before;
  TierResult& tier = after.runs[0].tiers[0];
  std::string expected = "the same bits and the same kernels";
  SECTION("nothing") {}
  SECTION("another name") {
    tier.name = "branch/a";
    expected = "a vs branch/a: paired because";
  }
  SECTION("other versions") {
    after.environment.versions["torch"] = "2.11";
    expected = "The version of torch differs: none before, 2.11 after";
  }
  SECTION("registers") {
    tier.cases[0].kernels->at(0).registers = 40;
    expected = "registers";
  }
  SECTION("kernels on one side only") {
    tier.cases[0].kernels.reset();
    expected = "kernels were not recorded after";
  }
  SECTION("a case on other rows") {
    tier.cases[0].rows = 32;
    tier.cases[0].outputs_hash = "bbbb";
    expected = "bits at M = 1 were not compared";
  }
  CHECK(!changed(compare_results(before, after)));
  CHECK_THAT(report_of(before, after), ContainsSubstring(expected));
}

TEST_CASE("a tier that stops running and a shape that is gone are changes") {
  const VerifyResults one = sample_verify({passing_tier("a")});
  const TierResult crashed{{"a", "route", Device::gpu, true, Verdict::crashed, "Traceback\nKeyError"}};
  CHECK_THAT(report_of(one, sample_verify({crashed})), ContainsSubstring("is now crashed (KeyError)"));
  VerifyResults two = one;
  two.runs.push_back(one.runs[0]);
  two.runs[1].fixture.hash = "other";
  CHECK(changed(compare_results(two, one)));
  CHECK(!changed(compare_results(one, two)));
}

TEST_CASE("runs that cannot be compared are refused") {
  const VerifyResults before = sample_verify({passing_tier("a")});
  CHECK_REFUSED(report_of(before, sample_profile()), "two of a kind");
  CHECK_REFUSED(report_of(before, sample_verify({passing_tier("b"), passing_tier("c")})), "nothing in common");
  VerifyResults after = before;
  after.runs[0].tokens = 32;
  CHECK_REFUSED(report_of(before, after), "--tokens");
  after.runs[0].fixture.hash = "other";
  CHECK_REFUSED(report_of(before, after), "different fixtures");
}

TEST_CASE("profiles are compared by their spans' kernels") {
  const ProfileResults before = sample_profile();
  ProfileResults after = before;
  CHECK_THAT(report_of(before, after),
             ContainsSubstring("no time is slower beyond the threshold, with the same kernels"));
  after.runs[0].timings[0].kernels[0].name = "slow";
  CHECK_THAT(report_of(before, after), ContainsSubstring("fast, M = 8: stage logits: kernels fast_kernel became slow"));
  CHECK(!regressed(compare_results(before, after)));
}

TEST_CASE("a slowdown is a regression beyond both the threshold and the noise") {
  const ProfileResults before = sample_profile();
  const auto with = [&](const std::string& tier, Method method, double factor) {
    ProfileResults after = before;
    for (Timing& timing : after.runs[0].timings) {
      if (timing.tier == tier && timing.method == method) timing.median_us *= factor;
    }
    return after;
  };
  const ProfileResults slower = with("fast", Method::behind_producer, 1.08);
  CHECK(regressed(compare_results(before, slower)));
  CHECK_THAT(report_of(before, slower), ContainsSubstring("| 8 | 2.00 | 2.16 | **+8.0%** | **slower** |"));
  CHECK(!changed(compare_results(before, slower, {.slowdown_percent = 10})));
  CHECK(!changed(compare_results(slower, before)));
  CHECK_THAT(report_of(slower, before), ContainsSubstring("| -7.4% | faster |"));
  CHECK(!changed(compare_results(before, with("host", Method::host_clock, 1.2))));  // its quartiles are 30 and 50
  CHECK(regressed(compare_results(before, with("host", Method::host_clock, 2))));
}

TEST_CASE("runs of one fixture pair by their conditions") {
  ProfileResults both = sample_profile(), warm = both;
  warm.runs[0].cold_weights = false;
  for (Timing& timing : warm.runs[0].timings) timing.median_us /= 2;
  CHECK_THAT(report_of(both, warm), ContainsSubstring("The timing differs: cold weights, PDL on before; warm weights"));
  both.runs.push_back(warm.runs[0]);
  const Comparison comparison = compare_results(both, warm);
  CHECK(comparison.missing_runs.size() == 1);
  CHECK(comparison.runs.at(0).tiers.at(0).speeds.at(0).verdict == Speed::no_difference);
}

TEST_CASE("a larger error, a failure and lost invariance are regressions, and other bits are not") {
  const VerifyResults before = sample_verify({passing_tier("a")});
  const auto regresses = [&](const auto& change) {
    VerifyResults after = before;
    change(after.runs[0].tiers[0]);
    return regressed(compare_results(before, after));
  };
  const auto times = [](double LogitErrors::*error, double factor) {
    return [=](TierResult& tier) {
      RouteDetails details = RouteDetails::of(tier.details);
      (*details.logit_errors).*error *= factor;
      tier.details = details.packed();
    };
  };
  CHECK(regresses(times(&LogitErrors::max_absolute, 2.1)));
  CHECK(!regresses(times(&LogitErrors::rms, 3)));  // to 3e-7
  CHECK(!regresses(times(&LogitErrors::max_absolute, 1.9)));
  CHECK(regresses([](TierResult& tier) { tier.verdict = Verdict::fail; }));
  CHECK(regresses([](TierResult& tier) { tier.batch_invariant = false; }));
  CHECK(!regresses([](TierResult& tier) { tier.cases[0].outputs_hash = "bbbb"; }));
}
