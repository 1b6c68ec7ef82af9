#include "reports/files/junit.h"

#include <algorithm>

#include "core/support/names.h"
#include "reports/pages/fixture_report.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/print/printable.h"

namespace routerlab {
namespace {

struct Test {
  std::string tier, name;
  Verdict verdict = Verdict::pass;
  std::string message;
  std::vector<std::string> output;
};

struct Suite {
  std::string name;
  std::vector<Test> tests;
};

std::string counts_text(const std::vector<Test>& tests) {
  const auto count = [&](Verdict verdict) { return std::ranges::count(tests, verdict, &Test::verdict); };
  return fmt::format(R"(tests="{}" failures="{}" errors="{}" skipped="{}")", tests.size(), count(Verdict::fail),
                     count(Verdict::crashed), count(Verdict::skipped) + count(Verdict::unsupported));
}

std::string test_text(const Test& test) {
  std::string text =
      fmt::format("  <testcase classname=\"{}\" name=\"{}\">\n", xml_escaped(test.tier), xml_escaped(test.name));
  if (test.verdict != Verdict::pass) {
    const char* element = test.verdict == Verdict::fail      ? "failure"
                          : test.verdict == Verdict::crashed ? "error"
                                                             : "skipped";
    text += fmt::format("   <{} message=\"{}\"/>\n", element, xml_escaped(test.message));
  }
  if (!test.output.empty())
    text += fmt::format("   <system-out>{}</system-out>\n", xml_escaped(join(test.output, "\n")));
  return text + "  </testcase>\n";
}

std::string suites_text(const char* command, const std::vector<Suite>& suites) {
  std::vector<Test> all;
  std::string body;
  for (const Suite& suite : suites) {
    all.insert(all.end(), suite.tests.begin(), suite.tests.end());
    body += fmt::format(" <testsuite name=\"{}\" {}>\n", xml_escaped(suite.name), counts_text(suite.tests));
    for (const Test& test : suite.tests) body += test_text(test);
    body += " </testsuite>\n";
  }
  return fmt::format("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"{}\" {}>\n{}</testsuites>\n",
                     command, counts_text(all), body);
}

}  // namespace

std::string to_junit(const VerifyResults& results) {
  std::vector<Suite> suites;
  for (const VerifyRun& run : results.runs) {
    Suite& suite = suites.emplace_back(Suite{fixture_label(run.fixture, run.stage)});
    for (const TierResult& tier : run.tiers) {
      suite.tests.push_back({tier.name, "verdict", tier.verdict, tier.reason, tier.notes});
      for (const CheckResult& check : tier.checks) {
        Test test{tier.name, check.check, check.verdict, check.detail};
        for (const Failure& failure : tier.failures) {
          if (failure.check == check.check)
            test.output.push_back(fmt::format("M = {}: {}", failure.batch_size, failure.message));
        }
        if (test.message.empty() && !test.output.empty()) test.message = test.output.front();
        suite.tests.push_back(std::move(test));
      }
    }
  }
  if (!results.missing_shards.empty()) {
    suites.push_back(
        {"shards",
         {{"merge", "complete", Verdict::crashed, "missing shards: " + format_number_list(results.missing_shards)}}});
  }
  return suites_text("router-verify", suites);
}

std::string to_junit(const ProfileResults& results) {
  std::vector<Suite> suites;
  for (const ProfileRun& run : results.runs) {
    Suite& suite = suites.emplace_back(Suite{fixture_label(run.fixture, run.stage) + ", " + conditions_text(run)});
    for (const ProfiledTier& tier : run.tiers) {
      Test test{tier.name, "timed", tier.verdict, tier.reason, run.warnings};
      for (const Timing& timing : run.timings) {
        if (timing.tier != tier.name) continue;
        test.output.push_back(fmt::format("{}, {}, M = {}: {} µs", timing.stage, method_text(timing.method),
                                          timing.batch_size, microseconds_text(timing.median_us)));
      }
      suite.tests.push_back(std::move(test));
    }
  }
  return suites_text("router-profile", suites);
}

std::string to_junit(const Comparison& comparison) {
  std::vector<Suite> suites;
  for (const RunComparison& run : comparison.runs) {
    Suite& suite = suites.emplace_back(Suite{fixture_label(run.fixture, run.stage)});
    for (const TierComparison& tier : run.tiers) {
      Test test{tier.after.empty() ? tier.before : tier.after,
                comparison.limits.regressions_only ? "no regression" : "unchanged"};
      for (const Change& change : tier.changes) test.output.push_back(change_text(change));
      if (counts_against(tier, comparison.limits)) {
        test.verdict = Verdict::fail;
        test.message = test.output.front();
      } else if (!tier.compared()) {
        test.verdict = Verdict::skipped;
        test.message = join(tier.notes, "; ");
      }
      suite.tests.push_back(std::move(test));
    }
  }
  for (const FixtureSummary& fixture : comparison.missing_runs)
    suites.push_back({fixture_label(fixture, comparison.stage()),
                      {{"fixture", "ran", Verdict::fail, "it ran before and not after"}}});
  return suites_text("router-report compare", suites);
}

}  // namespace routerlab
