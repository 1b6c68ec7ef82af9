// Traces are tested through the command, in tests/python/test_trace.py.
#include "tests/cpp/catch.h"
#include "verify/audits/dispatch_audit.h"

namespace routerlab::testing {
namespace {

std::vector<KernelExpectation> parsed(const std::vector<std::string>& texts) {
  std::vector<KernelExpectation> expectations;
  for (const std::string& text : texts) expectations.push_back(parse_kernel_expectation(text));
  return expectations;
}

// Its fast kernel stops at M = 8, and it declines M = 4096.
TierResult audited(const std::vector<std::string>& texts) {
  TierResult tier;
  tier.name = "mine.py:route";
  for (const int64_t size : {1, 8, 64, 128}) {
    const KernelLaunch gemm{size <= 8 ? "void ns::TinyGemm<16>(float*)" : "nvjet_64x8"};
    tier.cases.push_back({.batch_size = size, .kernels = std::vector{gemm, KernelLaunch{"topk"}}});
  }
  tier.cases.push_back({.batch_size = 4096, .verdict = Verdict::unsupported});
  audit_dispatch(tier, parsed(texts));
  return tier;
}

TEST_CASE("the syntax of a kernel expectation", "[dispatch]") {
  const KernelExpectation full = parse_kernel_expectation("mine.py:route?n=2=ns::gemm:1, 8-16,129-");
  CHECK(full.tier == "mine.py:route?n=2");
  CHECK(full.name == "ns::gemm");
  for (const int64_t size : {1, 8, 16, 129, max_batch_size}) CHECK(full.covers(size));
  for (const int64_t size : {0, 2, 7, 17, 128}) CHECK_FALSE(full.covers(size));
  CHECK(batch_sizes_to_audit(parsed({"a:1,8-16,129-", "b:16-100000"})) == std::vector<int64_t>{1, 8, 16, 129, 100000});
  for (const char* bad : {"", "gemm", "gemm:", ":1", "=gemm:1", "mma=:1", "ns::gemm", "ns::1", "gemm:0", "gemm:9-8",
                          "gemm:-8", "gemm:1,,2", "gemm:1-2-3", "gemm:2000000"}) {
    INFO(bad);
    CHECK_REFUSED(parse_kernel_expectation(bad), "--expect-kernel");
  }
  CHECK_NOTHROW(require_expected_tiers(parsed({"mma=a:1", "b:1"}), {"mma"}));
  CHECK_REFUSED(require_expected_tiers(parsed({"mam=a:1"}), {"mma", "cpu"}), "mma, cpu");
}

TEST_CASE("the dispatch audit passes a kernel that ran wherever it was expected", "[dispatch]") {
  const TierResult tier = audited({"tinygemm:1-8", "mine.py:route=NVJET:9-", "other=absent:1-"});
  REQUIRE(tier.checks.size() == 1);
  CHECK(tier.checks[0].verdict == Verdict::pass);
  CHECK(tier.checks[0].detail == "'tinygemm' ran at M = 1, 8; 'NVJET' ran at M = 64, 128");
  CHECK(tier.failures.empty());
  CHECK(audited({"other=absent:1-"}).checks.empty());
}

TEST_CASE("the dispatch audit says where a kernel did not run, and what ran instead", "[dispatch]") {
  const TierResult tier = audited({"tinygemm:1-128", "topk:4096"});
  CHECK(tier.checks.at(0).verdict == Verdict::fail);
  CHECK(tier.checks.at(0).faults == 2);
  REQUIRE(tier.failures.size() == 1);
  CHECK(tier.failures[0].batch_size == 64);
  CHECK(tier.failures[0].message == "'tinygemm' did not run at M = 64, 128. What ran instead: nvjet_64x8; topk");
}

TEST_CASE("an expectation that nothing covers is skipped, even beside one that holds", "[dispatch]") {
  const TierResult tier = audited({"topk:4096", "topk:1"});
  CHECK(tier.checks.at(0).verdict == Verdict::skipped);
  CHECK_THAT(tier.checks.at(0).detail, ContainsSubstring("only at M = 1, 8, 64, 128"));
}

}  // namespace
}  // namespace routerlab::testing
