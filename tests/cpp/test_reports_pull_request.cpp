#include "reports/pull_request/pull_request.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/test_reports_samples.h"

using namespace routerlab;
using namespace routerlab::testing;

namespace {

// "fast" is three times as fast as "base" at M = 1, and half as fast at M = 8.
Evidence sample_evidence() {
  Evidence evidence{{sample_verify({passing_tier("base"), passing_tier("fast")})}, {sample_profile()}};
  ProfileRun& run = evidence.profiled[0].runs[0];
  run.tiers.pop_back();
  run.timings.pop_back();
  for (Timing& timing : run.timings) {
    if (timing.tier == "fast" && timing.batch_size == 8) timing.median_us = 12;
    timing.lower_quartile_us = timing.upper_quartile_us = timing.median_us;
    if (timing.method != Method::span) timing.rounds_us.assign(13, timing.median_us);
  }
  evidence.verified[0].runs[0].tiers[1].cases[0].details = {{"max_logit_error", 1.5e-6}};
  return evidence;
}

std::string body_of(const Evidence& evidence, const ContestChoice& choice = {}, std::vector<ModelRunPair> pairs = {}) {
  return pull_request_body({evidence, find_contests(evidence, choice), std::move(pairs), "", "router-report pr"});
}

void check_holds(const std::string& text, std::initializer_list<const char*> pieces) {
  for (const char* piece : pieces) CHECK_THAT(text, ContainsSubstring(piece));
}

}  // namespace

TEST_CASE("a pull request's body gives a loss as plainly as a gain") {
  check_holds(
      body_of(sample_evidence()),
      {("## Purpose\n\nfast passes verification. Against base, for toy on Test GPU, it is faster at M = 1 (3.00x); "
        "SLOWER at M = 8 (0.50x).\n"),
       "## Test Plan", "router-verify --model toy\nrouter-profile --model toy\n", "## Test Result",
       "| 1 | 6.00 ±0.0% | 2.00 ±0.0% | 3.00x | 3.00 to 3.00 | faster | - | 1.5e-06 |",
       "| 8 | 6.00 ±0.0% | 12.00 ±0.0% | **0.50x** | 0.50 to 0.50 | **slower** |", "fast@1-1/base",
       "62 of 64; 2 near-ties, 0 faults | yes |", "SYNTHETIC", "hash 00c0ffee", "routerlab 0.1.0", "<details>",
       "(vllm bench): not measured", "(lm_eval): not measured"});
}

TEST_CASE("a tier that failed anywhere is never a winner") {
  Evidence evidence = sample_evidence();
  evidence.verified.push_back(evidence.verified[0]);
  evidence.verified[1].environment.gpu = "Other GPU";
  evidence.verified[1].runs[0].tiers[1].verdict = GENERATE(Verdict::fail, Verdict::crashed);
  const std::string body = body_of(evidence);
  check_holds(body, {"**fast FAILED, so its times do not count. It failed on toy, Other GPU", "**void: it failed**"});
  for (const char* praise : {"| faster", "is faster", "3.00x", "fast@"}) CHECK_THAT(body, !ContainsSubstring(praise));
}

TEST_CASE("a pass elsewhere, or of other checks, does not verify a tier") {
  Evidence evidence = sample_evidence();
  VerifyResults& verified = evidence.verified[0];
  SECTION("another GPU") { verified.environment.gpu = "Other GPU"; }
  SECTION("another shape") { verified.runs[0].fixture.spec.experts = 64; }
  SECTION("guards only") { verified.runs[0].tiers[1].checks = {{checks::guards, Verdict::pass}}; }
  SECTION("skipped") { verified.runs[0].tiers[1].verdict = Verdict::skipped; }
  SECTION("no results") { evidence.verified.clear(); }
  check_holds(body_of(evidence), {"fast is NOT VERIFIED at M = 1, 8, so nothing is claimed", "| *NOT VERIFIED* |"});
  CHECK_THAT(body_of(evidence), !ContainsSubstring("is faster"));
}

TEST_CASE("results from many GPUs fit GitHub's limit, and all count in the conclusion") {
  Evidence evidence = sample_evidence();
  for (const int gpus : {2, 40, 120}) {
    while (std::ssize(evidence.profiled) < gpus) {
      evidence.verified.push_back(evidence.verified[0]);
      evidence.profiled.push_back(evidence.profiled[0]);
      evidence.verified.back().environment.gpu = evidence.profiled.back().environment.gpu =
          fmt::format("GPU {}", evidence.profiled.size());
    }
    const std::string body = body_of(evidence);
    CHECK(body.size() <= most_body_characters);
    CHECK_THAT(body, ContainsSubstring(fmt::format("SLOWER in {} of {} cases", gpus, 2 * gpus)));
    CHECK_THAT(body, ContainsSubstring("toy on GPU 2\n"));
    CHECK((body.find("To fit GitHub's limit") == std::string::npos) == (gpus == 2));
  }
}

TEST_CASE("the baseline and the candidate can be chosen, and must exist") {
  check_holds(body_of(sample_evidence(), {"fast", {"base"}}), {"SLOWER at M = 1 (0.33x)"});
  CHECK_REFUSED(body_of(sample_evidence(), {"", {"fsat"}}), "they have base, fast");
  CHECK_REFUSED(body_of(sample_evidence(), {.stage = "gate"}), "same stage");
}

ModelRun parse_model_run(std::string_view text, const std::string& file) { return parse_model_runs(text, file).at(0); }

TEST_CASE("serving runs that did other work are not compared") {
  const auto serve = [](int completed, int failed, int tokens, double tpot) {
    return fmt::format(
        R"({{"num_prompts": 64, "completed": {}, "failed": {}, "total_output_tokens": {}, "median_tpot_ms": {}}})",
        completed, failed, tokens, tpot);
  };
  const auto body = [&](const std::string& before, const std::string& after) {
    return body_of(sample_evidence(), {},
                   pair_model_runs(parse_model_runs(before, "a.json"), parse_model_runs(after, "b.json")));
  };
  const std::string whole = serve(64, 0, 8192, 10);
  CHECK_THAT(body(whole, R"({"total_output_tokens": 8192.0, "median_tpot_ms": 9})"), ContainsSubstring("median TPOT"));
  for (const auto& [after, cause] : {std::pair(serve(0, 64, 0, 0), "no request succeeded in b.json"),
                                     {serve(61, 3, 8192, 5), "3 requests failed in b.json"},
                                     {serve(63, 0, 8192, 5), "1 request failed in b.json"},
                                     {serve(64, 0, 4096, 5), "total_output_tokens is 8192 before and 4096 after"}}) {
    check_holds(body(whole, after), {"The comparison is void", cause});
    CHECK_THAT(body(whole, after), !ContainsSubstring("median TPOT"));
  }
  check_holds(body(whole + "\n" + whole, serve(64, 0, 8192, 5) + serve(64, 0, 8192, 20) + "\r\n"),
              {"a.json (run 2) and b.json (run 2)", "| -50.00% | better |", "| +100.00% | **worse** |"});
}

TEST_CASE("a name or a number in a body notifies nobody") {
  Document document;
  document.folded_heading(2, "@team");
  document.paragraph("@name, (@org/team) and #12, but mma@1-16 and a@b.c");
  check_holds(to_markdown(document), {"<summary>@<!-- -->team",
                                      "@<!-- -->name, (@<!-- -->org/team) and \\#<!-- -->12, but mma@1-16 and a@b.c"});
}

TEST_CASE("vllm bench and lm_eval fill the end-to-end section") {
  const auto serve = [](double throughput, double tpot, int prompts) {
    return parse_model_run(fmt::format(R"({{"model_id": "NaN \" m", "num_prompts": {}, "request_rate": Infinity,
                                           "output_throughput": {}, "median_tpot_ms": {}}})",
                                       prompts, throughput, tpot),
                           "s.json");
  };
  const auto evaluation = [](double strict, double perplexity) {
    return parse_model_run(fmt::format(R"({{"results": {{"gsm8k": {{"alias": "gsm8k", "exact_match,strict-match": {},
        "exact_match_stderr,strict-match": 0.01}}, "wikitext": {{"word_perplexity,none": {}, "word_perplexity_stderr,none": "N/A"}}}}}})",
                                       strict, perplexity),
                           "e.json");
  };
  const auto pairs =
      pair_model_runs({serve(1000, 10, 64), evaluation(0.75, 20)}, {evaluation(0.74, 22), serve(1020, 11, 32)});
  const std::string body = body_of(sample_evidence(), {}, pairs);
  check_holds(body, {"| output tokens/s | 1000.00 | 1020.00 | +2.00% | better |",
                     "| 10.00 | 11.00 | +10.00% | **worse** |", "num_prompts is '64' before and '32' after",
                     "model NaN \" m", "| 0.7500 ±0.0100 | 0.7400 ±0.0100 | -1.33% | within 2 standard errors |",
                     "| wikitext word_perplexity | 20.00 | 22.00 | +10.00% | **worse** |"});
  CHECK_THAT(body, !ContainsSubstring("not measured"));
  CHECK(parse_model_run(R"({"avg_latency": 1.5, "percentiles": {"50": 1.4}})", "l.json").metrics.size() == 2);
  CHECK_REFUSED(pair_model_runs({serve(1, 1, 1)}, {evaluation(1, 1)}), "--after has no such run");
  CHECK_REFUSED(parse_model_run(R"({"results": {"a": 1}})", "x.json"), "x.json holds no metric");
  CHECK_REFUSED(parse_model_run(R"({"avg_latency": 1} {"avg)", "x.json"), "cut short");
}
