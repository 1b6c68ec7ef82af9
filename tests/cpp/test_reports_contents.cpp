#include "reports/pages/profile/profile_report.h"
#include "reports/pages/verify/verify_report.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/test_reports_samples.h"

using namespace routerlab;
using namespace routerlab::testing;

TEST_CASE("the verify report gives the fixture and each verdict with its reason") {
  TierResult wrong = passing_tier("wrong");
  wrong.verdict = Verdict::fail;
  wrong.reason = "logits failed";
  wrong.failures = {{checks::logits, 8, 5, 7, "token 5, expert 7 is off"}};
  wrong.checks = {{checks::logits, Verdict::fail, 3}, {checks::guards, Verdict::skipped, 0, "it owns its outputs"}};
  const TierResult absent{{"absent", "gate", Device::gpu, false, Verdict::skipped, "no GPU"}};
  const TierResult raised{{"raised", "gate", Device::gpu, true, Verdict::crashed, "Traceback\n  line 3\nKeyError"}};
  const std::string text = to_markdown(verify_report(sample_verify({passing_tier("good"), wrong, absent, raised})));
  for (const char* expected :
       {"1 passed, 1 failed, 1 crashed, 1 skipped", "toy, SYNTHETIC", "hash 00c0ffee", "layer 3", "Test GPU",
        "| good | pass | route | - | 2.5e-06 | 62 / 2 / 0 of 64 | yes |", "- Not run: absent (no GPU)",
        "- absent: skipped: no GPU", "```\nTraceback\n  line 3\nKeyError\n```",
        "wrong, logits, M = 8: token 5, expert 7 is off", "| wrong | **fail (3)** | *skipped* |", "it owns its outputs",
        "/lib/libcublas.so", "router-verify --model toy"}) {
    CHECK_THAT(text, ContainsSubstring(expected));
  }
}

TEST_CASE("neighbouring batch sizes with one outcome share a row") {
  TierResult tier = passing_tier("ladder");
  tier.batch_invariant = false;
  tier.cases[0].from_main_case = {64, 2048, 1024, 9, DType::fp32, 1e-6, 0, 0, 5};
  tier.cases[1].from_main_case = {64, 2048, 512, 3, DType::fp32, 2e-6, 1, 0, 4};
  tier.cases[3].kernels = {{sample_kernel("big")}};
  tier.cases.push_back({128, Verdict::unsupported, "too many rows"});
  tier.cases.push_back({256, Verdict::unsupported, "too many rows"});
  tier.late_loads = {{8, 1, 2, 350}};
  const std::string text = to_markdown(verify_report(sample_verify({tier})));
  for (const char* expected :
       {"| ladder | 1-2 | 50% | 9 fp32 | 2e-06 | *1 of 64* | 0 / 5 |", "| ladder | 8, 64 | same bits |",
        "declined at M = 128, 256: too many rows", "| ladder | 1-2, 8 | ns::gemm&lt;8&gt; |", "| ladder | 64 | big |",
        "| ladder | 8 | 1 | 2 | 350.0 |"}) {
    CHECK_THAT(text, ContainsSubstring(expected));
  }
}

TEST_CASE("the pairs of twenty tiers become a matrix") {
  VerifyResults results = sample_verify({});
  VerifyRun& run = results.runs[0];
  for (int i = 0; i < 20; ++i) {
    const std::string name = fmt::format("t{}", i);
    for (const TierResult& other : run.tiers) run.pairs.push_back({other.name, name, {64, 2048}});
    run.tiers.push_back(passing_tier(name));
  }
  run.pairs[0].difference = {64, 2048, 10, 1234567, DType::fp32, 0.1, 7};
  run.pairs[1].difference = {64, 2048, 10, 2, DType::bf16, 0.1, 3};
  const Document document = verify_report(results);
  CHECK_THAT(to_markdown(document), ContainsSubstring("| 1 t0 |  | 1.2e6 | 2b | = |"));
  CHECK_THAT(to_markdown(document), ContainsSubstring("| 3 t2 | 3 | 0 |  | = |"));
  CHECK(widest_line(to_terminal(document, false)) <= terminal_columns);
}

TEST_CASE("a trace is reported without a fixture") {
  VerifyResults results = sample_verify({passing_tier("trace")});
  results.runs[0].fixture = {};
  results.runs[0].tokens = 0;
  CHECK_THAT(to_markdown(verify_report(results)), !ContainsSubstring("Fixture"));
}

TEST_CASE("a long command is continued outside its quotes") {
  VerifyResults results = sample_verify({});
  results.command = "router-verify --json " + std::string(66, 'x') + " 'a b c d e f'";
  CHECK_THAT(to_markdown(verify_report(results)), ContainsSubstring("x \\\n  'a b c d e f'\n"));
}

TEST_CASE("the profile report keeps each method in tables of its own") {
  const std::string text = to_markdown(profile_report(sample_profile()));
  for (const char* expected :
       {"(speed-up over base):\n\n| M | base | fast |\n| --: | --: | --: |\n| 1 | 6.00 | 2.00 (3.00x) |\n| 8 |",
        "| M | host |\n| --: | --: |\n| 1 | \\~40.00 |", "| fast | 1, 8 | fast_kernel |", "cold weights", "PDL on",
        "SYNTHETIC", "not a gain in serving"}) {
    CHECK_THAT(text, ContainsSubstring(expected));
  }
  CHECK(text.find("behind a producer") < text.find("kernel spans"));
}

TEST_CASE("the profile report names each baseline when they differ") {
  ProfileResults results = sample_profile();
  for (Timing& timing : results.runs[0].timings) {
    if (timing.batch_size == 8) timing.baseline = "fast";
  }
  const std::string text = to_markdown(profile_report(results));
  CHECK_THAT(text, ContainsSubstring("over the first of base, fast at that stage and size"));
  CHECK_THAT(text, ContainsSubstring("| 1 | 6.00 | 2.00 (3.00x) |\n| 8 | 6.00 (1.00x) | 2.00 |"));
}

TEST_CASE("each part of a split table says which tier and batch size a row is") {
  Table table{{{"tier"}, {"stage"}, {"M"}}, {{{"mine"}, {"route"}, {"513"}}}};
  for (int column = 0; column < 12; ++column) {
    table.columns.push_back({"time"});
    table.rows[0].push_back({std::string(20, '9')});
  }
  Document document;
  document.table(table);
  std::vector<std::string> rows = split(to_terminal(document, false), '\n');
  std::erase_if(rows, [](const std::string& line) { return line.find("999") == std::string::npos; });
  CHECK(rows.size() > 1);
  for (const std::string& row : rows) CHECK(row.starts_with("mine  route  513"));
}

TEST_CASE("the terminal shows the ends of a long table of detail, and markdown all of it") {
  Table table{{{"tier"}, {"M"}}, {}, true};
  for (const char* tier : {"a", "b"}) {
    for (int size = 1; size <= 30; ++size) table.rows.push_back({{tier}, {std::to_string(size)}});
  }
  const Document document{{table}};
  CHECK_THAT(to_terminal(document, false), ContainsSubstring("a     1\na     30\nb     1\nb     30\n(Each"));
  CHECK_THAT(to_markdown(document), ContainsSubstring("| b | 17 |"));
}
