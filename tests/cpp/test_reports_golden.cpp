// The files of tests/data/golden were written by a release, and the printers must go on writing the same.
// The numbers of profile-gpu are made up.
#include "core/support/files.h"
#include "reports/files/results_json.h"
#include "reports/pages/profile/profile_report.h"
#include "reports/pages/verify/verify_report.h"
#include "reports/pull_request/pull_request.h"
#include "tests/cpp/catch.h"

using namespace routerlab;

namespace {

std::string golden(const std::string& name) {
  return read_text_file(ROUTERLAB_SOURCE_DIR "/tests/data/golden/" + name, 1 << 20);
}

template <class Kind>
Kind golden_results(const std::string& name) {
  return std::get<Kind>(parse_results(golden(name + ".json"), name));
}

}  // namespace

TEST_CASE("the router's verify results keep their JSON and markdown") {
  const std::string name = GENERATE("verify-pass", "verify-fail");
  const auto results = golden_results<VerifyResults>(name);
  CHECK(to_json_text(results) == golden(name + ".json"));
  CHECK(to_markdown(verify_report(results)) == golden(name + ".md"));
}

TEST_CASE("the router's profiles keep their JSON and markdown") {
  const std::string name = GENERATE("profile-cpu", "profile-gpu");
  const auto results = golden_results<ProfileResults>(name);
  CHECK(to_json_text(results) == golden(name + ".json"));
  CHECK(to_markdown(profile_report(results)) == golden(name + ".md"));
}

TEST_CASE("the body of a router's pull request stays the same") {
  const Evidence evidence{{golden_results<VerifyResults>("verify-pass")},
                          {golden_results<ProfileResults>("profile-cpu")}};
  const std::string command = "router-report pr verify-pass.json profile-cpu.json";
  CHECK(pull_request_body({evidence, find_contests(evidence, {}), {}, "", command}) == golden("pr.md"));
}
