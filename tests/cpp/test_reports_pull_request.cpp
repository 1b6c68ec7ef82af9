#include "core/support/random.h"
#include "reports/pull_request/pull_request.h"
#include "reports/pull_request/speeds.h"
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

void check_body_lacks(const std::string& text, std::initializer_list<const char*> pieces) {
  for (const char* piece : pieces) CHECK_THAT(text, !ContainsSubstring(piece));
}

// What a reader sees before opening a fold.
std::string unfolded(const std::string& body) {
  std::string shown;
  bool folded = false;
  for (const std::string& line : split(body.substr(0, body.size() - 1), '\n')) {
    folded &= line != "</details>";
    if (!folded) shown += line + "\n";
    folded |= line.starts_with("<details>");
  }
  return shown;
}

// An unnamed tier that takes these times at M = 1 and 8, and passes.
void add_timed_tier(Evidence& evidence, const std::string& name, const std::string& step, double first, double second) {
  ProfileRun& run = evidence.profiled[0].runs[0];
  run.tiers.push_back({{name, step, Device::gpu, false, Verdict::pass, "", 2}});
  for (const auto& [size, time] : {std::pair(1, first), {8, second}}) {
    run.timings.push_back({name, "logits", Method::behind_producer, size, time, time, time, 13, "base"});
    run.timings.back().rounds_us.assign(13, time);
  }
  evidence.verified[0].runs[0].tiers.push_back(passing_tier(name));
}

}  // namespace

TEST_CASE("a body opens with the purpose and one sentence, which gives a loss as plainly as a gain") {
  const Evidence evidence = sample_evidence();
  const std::string body = pull_request_body(
      {evidence, find_contests(evidence, {}), {}, "Quicker decode.", "router-report pr a b", "a wheel", "test_it.py"});
  check_holds(
      unfolded(body),
      {("## Purpose\n\nQuicker decode.\n\nfast passes verification, and against base for synthetic toy-model on "
        "Test GPU it is faster at 1 token (3.00x) and slower at 8 tokens (0.50x).\n\n## Test Plan"),
       "pip install 'a wheel'\nrouter-verify --model toy\nrouter-profile --model toy\nrouter-report pr a b\n",
       "test_it.py", "| tokens | base (µs) | fast (µs) | speed-up |\n", "| 1 | 6.00 | 2.00 | 3.00x |\n",
       "| 8 | 6.00 | 12.00 | **0.50x, slower** |\n", "62 of 64; 2 near-ties, 0 faults |",
       "yes: same bits at 4 sizes from 1 to 64", "| base_kernel | fast_kernel |", "No other library's kernel was timed",
       "Serving speed and model accuracy were not measured"});
  check_holds(body, {"| 1 | 6.00 ±0.0% | 2.00 ±0.0% | 3.00x | 3.00 to 3.00 |", "fast@1-1/base", "SYNTHETIC",
                     "hash 00c0ffee", "routerlab 0.1.0", "| fast | 1.5e-06 | - |"});
  check_holds(speed_up_picture(find_contests(evidence, {})), {"Speed-up of fast over base", ">3.00x<", ">0.50x<"});
}

TEST_CASE("a tier that failed anywhere is never a winner") {
  Evidence evidence = sample_evidence();
  evidence.verified.push_back(evidence.verified[0]);
  evidence.verified[1].environment.gpu = "Other GPU";
  evidence.verified[1].runs[0].tiers[1].verdict = GENERATE(Verdict::fail, Verdict::crashed);
  const std::string body = body_of(evidence);
  check_holds(unfolded(body),
              {"**No speed-up is claimed, because fast FAILED on toy, Other GPU", "| pass | **FAILED** |"});
  check_body_lacks(body, {"is faster", "3.00", "fast@"});
  CHECK(speed_up_picture(find_contests(evidence, {})).empty());
}

TEST_CASE("a pass elsewhere, or of other checks, does not verify a tier") {
  Evidence evidence = sample_evidence();
  VerifyResults& verified = evidence.verified[0];
  SECTION("another GPU") { verified.environment.gpu = "Other GPU"; }
  SECTION("another shape") { verified.runs[0].fixture.spec.experts = 64; }
  SECTION("another step") { verified.runs[0].tiers[1].stage = "gate"; }
  SECTION("another type of logits") { verified.runs[0].details = {{"logits_dtype", std::string("bf16")}}; }
  SECTION("guards only") { verified.runs[0].tiers[1].checks = {{checks::guards, Verdict::pass}}; }
  SECTION("skipped") { verified.runs[0].tiers[1].verdict = Verdict::skipped; }
  SECTION("no results") { evidence.verified.clear(); }
  check_holds(unfolded(body_of(evidence)), {"**fast is NOT VERIFIED, so no speed-up is claimed.**"});
  check_body_lacks(body_of(evidence), {"is faster", "3.00"});
  CHECK(speed_up_picture(find_contests(evidence, {})).empty());
}

TEST_CASE("only a peer that is right and beats the baseline gets a column") {
  Evidence evidence = sample_evidence();
  add_timed_tier(evidence, "mma", "logits", 0.1, 0.1);   // ours
  add_timed_tier(evidence, "torch", "route", 0.1, 0.1);  // does other work
  add_timed_tier(evidence, "torch-linear", "logits", 7, 7);
  check_holds(unfolded(body_of(evidence)), {"| speed-up |\n", "No other kernel that was tried beats base"});

  add_timed_tier(evidence, "sglang-tiny-gemm", "logits", 1, 9);
  check_holds(unfolded(body_of(evidence)),
              {"against sglang-tiny-gemm, which beats base, it is slower at 1 token (0.50x).",
               "| speed-up over base | sglang-tiny-gemm (µs) | speed-up over it |",
               "| 3.00x | 1.00 | **0.50x, slower** |", "| 9.00 | - |"});

  add_timed_tier(evidence, "cublas", "logits", 4, 3);
  check_holds(unfolded(body_of(evidence)),
              {"| sglang-tiny-gemm | 1.00 | **0.50x, slower** |", "| cublas | 3.00 | **0.25x, slower** |"});

  evidence.verified[0].runs[0].tiers.back().verdict = Verdict::fail;
  check_holds(unfolded(body_of(evidence)), {"fast passes verification", "too long to compile: cublas."});
  check_body_lacks(unfolded(body_of(evidence)), {"0.25x"});
}

TEST_CASE("the audits that were asked for show, and a trace without the kernel voids the times") {
  Evidence evidence = sample_evidence();
  std::vector<CheckResult>& made = evidence.verified[0].runs[0].tiers[1].checks;
  made.insert(made.end(), {{checks::warmup, Verdict::pass}, {checks::dispatch, Verdict::pass, 0, "'k' ran at M = 1"}});
  check_holds(unfolded(body_of(evidence)), {"| compiles only in its warm-up | - | yes |",
                                            "| launches the expected kernel | - | yes: 'k' ran at M = 1 |"});
  TierResult trace{{"server.json", "route", Device::recording, true, Verdict::fail, "'k' is missing at M = 8"}};
  trace.checks = {{checks::dispatch, Verdict::fail, 1, trace.reason}};
  evidence.verified.push_back({"router-verify --trace server.json", {}, {{.tiers = {trace}}}});
  check_holds(unfolded(body_of(evidence)), {"fast FAILED in the trace server.json", "**NO: 'k' is missing at M = 8**"});
}

TEST_CASE("tiers go by their labels") {
  const std::vector<std::string> tiers = {"base", "fast", "a.py:f", "a.py:f?x=1"};
  CHECK(parse_labels({"mine", "a.py:f?x=1=BLOCK=64"}, tiers) == Labels{{"", "mine"}, {"a.py:f?x=1", "BLOCK=64"}});
  CHECK_REFUSED(parse_labels({"bsae=main"}, tiers), "no tier of this run");
  CHECK_REFUSED(parse_labels({"base="}, tiers), "needs a label");
  CHECK_REFUSED(parse_labels({"a", "b"}, tiers), "second");
  const std::string shown = unfolded(body_of(sample_evidence(), {.labels = {{"", "this | PR"}, {"base", "main"}}}));
  check_holds(shown, {"this \\| PR passes verification, and against main", "| main (µs) | this \\| PR (µs) |"});
  check_holds(body_of(sample_evidence(), {.labels = {{"", "x"}, {"base", "x"}}}),
              {"| x (base) (µs) | x (fast) (µs) |"});
}

TEST_CASE("at most 60 lines show, whatever the sizes, GPUs, candidates, failures and purpose") {
  Random random(GENERATE(range(0, 12)));
  const auto some = [&](int64_t many) { return random.below(2) == 0 ? 1 : 1 + random.below(many); };
  const int64_t sizes = some(60), candidates = some(7);
  Evidence evidence = sample_evidence();
  ProfileRun& run = evidence.profiled[0].runs[0];
  std::vector<TierResult>& results = evidence.verified[0].runs[0].tiers;
  run.tiers.resize(1);
  run.timings.clear();
  results.resize(1);
  run.warnings.assign(some(9), "");
  for (size_t i = 0; i < run.warnings.size(); ++i) run.warnings[i] = fmt::format("warning\n{}", i);
  bool any_failed = false;
  for (int64_t tier = 0; tier <= candidates; ++tier) {
    const std::string name = tier == 0 ? "base" : fmt::format("k\n{}", tier);
    if (tier > 0) {
      run.tiers.push_back({{name, "route", Device::gpu, true, Verdict::pass}});
      TierResult& result = results.emplace_back(passing_tier(name));
      result.findings.assign(1, {"alignment", "a\nb"});
      if (random.below(4) == 0) result.verdict = Verdict::fail;
      any_failed |= result.verdict == Verdict::fail;
    }
    for (int64_t size = 1; size <= sizes; ++size) {
      const double time = tier > 0 && size == (sizes + 1) / 2 ? 8 : tier > 0 ? 1 : 2;
      run.timings.push_back({name, "route", Method::behind_producer, size, time, time, time, 9, "base"});
      run.timings.back().rounds_us.assign(9, time);
      results.back().cases.push_back({size, Verdict::pass});
    }
  }
  for (int64_t gpu = some(9); gpu > 1; --gpu) {
    evidence.verified.push_back(evidence.verified[0]);
    evidence.profiled.push_back(evidence.profiled[0]);
    evidence.verified.back().environment.gpu = evidence.profiled.back().environment.gpu = fmt::format("GPU {}", gpu);
    evidence.profiled.back().command += fmt::format(" --seed {}", gpu);
  }
  const ModelRun served{"s.json", "vllm bench serve", "m", {}, {{"requests/s", 1}}};
  const std::string purpose = join(std::vector<std::string>(some(80), "line"), "\n");
  const std::string shown = unfolded(
      pull_request_body({evidence, find_contests(evidence, {}), std::vector<ModelRunPair>(some(9), {served, served}),
                         purpose, "router-report pr", "", "test_it.py", "a b.svg"}));
  CAPTURE(shown);
  auto lines = std::ranges::count(shown, '\n');
  for (size_t at = shown.find("<br>"); at != std::string::npos; at = shown.find("<br>", at + 1)) ++lines;
  CHECK(lines <= 60);
  check_holds(shown, {any_failed ? "FAILED on toy" : "**0.25x, slower**"});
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
    CHECK_THAT(body, ContainsSubstring(fmt::format("slower in {} of {} cases", gpus, 2 * gpus)));
    check_holds(body, {"toy on GPU 2\n", "| GPU 2 | 3.00x | **0.50x, slower** |"});
    CHECK((body.find("To fit GitHub's limit") == std::string::npos) == (gpus == 2));
  }
}

TEST_CASE("the baseline and the candidate can be chosen, and must exist") {
  check_holds(body_of(sample_evidence(), {"fast", {"base"}}), {"slower at 1 token (0.33x)"});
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
  check_holds(unfolded(body), {"WITH OTHER SETTINGS: WORSE in median TPOT (ms) (+10.00%); better in output tokens/s"});
  CHECK_THAT(body, !ContainsSubstring("not measured"));
  CHECK(parse_model_run(R"({"avg_latency": 1.5, "percentiles": {"50": 1.4}})", "l.json").metrics.size() == 2);
  CHECK_REFUSED(pair_model_runs({serve(1, 1, 1)}, {evaluation(1, 1)}), "--after has no such run");
  CHECK_REFUSED(parse_model_run(R"({"results": {"a": 1}})", "x.json"), "x.json holds no metric");
  CHECK_REFUSED(parse_model_run(R"({"avg_latency": 1} {"avg)", "x.json"), "cut short");
}
