#include "reports/files/results_json.h"
#include "reports/pages/profile/profile_report.h"
#include "reports/pages/verify/verify_report.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/test_reports_samples.h"

using namespace routerlab;
using namespace routerlab::testing;

TEST_CASE("verify results come back from JSON") {
  TierResult tier = passing_tier("a");
  tier.details = RouteDetails{.declaration = {.logits_precision = DType::bf16}}.packed();
  tier.failures = {{checks::routing, 8, 5, 7, "message"}};
  tier.late_loads = {{8, 1, 2, 0.1}};
  tier.notes = {"note"};
  tier.cases[1].kernels.reset();
  tier.cases[2].kernels->clear();
  VerifyResults results = sample_verify({tier, TierResult{{"b", "route"}}});
  results.runs[0].pairs = {{"a", "b", {64, 2048, 3, 4, DType::bf16, 0.5, 1, 2, 3}}};

  const std::string text = to_json_text(results);
  CHECK_THAT(text, ContainsSubstring(R"("format": "routerlab-verify")"));
  const auto read = std::get<VerifyResults>(parse_results(text, "text"));
  CHECK(to_json_text(read) == text);
  CHECK(to_markdown(verify_report(read)) == to_markdown(verify_report(results)));
  const TierResult& read_tier = read.runs.at(0).tiers.at(0);
  CHECK(read_tier.details == tier.details);
  CHECK(read_tier.cases.at(0).kernels == tier.cases[0].kernels);
  CHECK(!read_tier.cases.at(1).kernels.has_value());
  CHECK(read_tier.cases.at(2).kernels.has_value());
}

TEST_CASE("profile results come back from JSON") {
  const std::string text = to_json_text(sample_profile());
  const auto read = std::get<ProfileResults>(parse_results(text, "text"));
  CHECK(to_json_text(read) == text);
  CHECK(to_markdown(profile_report(read)) == to_markdown(profile_report(sample_profile())));
}

TEST_CASE("files that are not results of a known version are refused") {
  const auto with = [](const std::string& rest) { return R"({"format": "routerlab-verify", )" + rest + "}"; };
  CHECK_REFUSED(parse_results("", "x.json"), "cannot read x.json");
  CHECK_REFUSED(parse_results("[1]", "x.json"), "routerlab-verify");
  CHECK_REFUSED(parse_results(with(R"("format_version": "1")"), "x.json"), "format_version");
  CHECK_REFUSED(parse_results(with(R"("format_version": 2)"), "x.json"), "use a newer routerlab");
  CHECK_REFUSED(parse_results(with(R"("format_version": 1)"), "x.json"), "runs");
  CHECK_REFUSED(parse_results(with(R"("format_version": 1, "runs": [3])"), "x.json"), "cannot read x.json");
  CHECK_REFUSED(parse_results(with(R"("format_version": 1, "runs": [{"tiers": [{"verdict": "fine"}]}])"), "x.json"),
                "'fine'");
  CHECK_REFUSED(parse_results(with(R"("format_version": 1, "runs": [{"stage": "sing"}])"), "x.json"), "'sing'");
  CHECK_REFUSED(parse_results(with(R"("format_version": 1, "runs": [{"tiers": [{"stage": "combine"}]}])"), "x.json"),
                "it is of the router");
  CHECK_REFUSED(parse_results(with(R"("format_version": 1, "runs": [{"tiers": [{"routing": 3}]}])"), "x.json"),
                "cannot read x.json");
}
