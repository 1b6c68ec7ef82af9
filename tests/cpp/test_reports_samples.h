// Made-up results for the tests of reports/.
#pragma once

#include "core/results/profile_results.h"
#include "core/results/verify_results.h"
#include "core/support/text.h"
#include "reports/print/document.h"
#include "reports/print/printable.h"
#include "stages/route/info.h"
#include "stages/route/results.h"

namespace routerlab::testing {

inline FixtureSummary sample_fixture() {
  return {"toy", Origin::synthetic, "toy-model", "r1", "3", "MIT", "00c0ffee", 64, {256, 32, {.top_k = 4}}};
}

inline Environment sample_environment() {
  return {
      "Test GPU", "", 90, 132, 50 << 20, "Test CPU", 2, {{"routerlab", "0.1.0"}}, {{"cublas", "/lib/libcublas.so"}}};
}

inline KernelLaunch sample_kernel(const std::string& name) { return {name, {4, 1, 1}, {128, 1, 1}, 32, 0}; }

inline TierResult passing_tier(const std::string& name) {
  TierResult tier{{name, "route", Device::gpu, true, Verdict::pass, "", 4, 0}};
  tier.batch_invariant = true;
  tier.main_batch_size = 64;
  tier.checks = {{checks::logits, Verdict::pass}, {checks::guards, Verdict::pass}};
  tier.details = RouteDetails{.logit_errors = {{2048, 1e-7, 2.5e-6, 1.5, 12, 0.125}},
                              .routing = {{64, 62, 2, 0, 3e-7}},
                              .weight_errors = {{256, 6e-8, 2e-7}}}
                     .packed();
  for (const int64_t size : {1, 2, 8, 64}) {
    tier.cases.push_back(
        {size, Verdict::pass, "", 64, "aaaa", {64, 2048}, {{sample_kernel("void ns::gemm<8>(float*)")}}});
  }
  return tier;
}

inline VerifyResults sample_verify(std::vector<TierResult> tiers) {
  return {"router-verify --model toy", sample_environment(), {{sample_fixture(), 64, std::move(tiers)}}};
}

inline ProfileResults sample_profile() {
  ProfileRun run{sample_fixture(), true, 200, 120 << 20, true};
  run.tiers = {{{"base", "route", Device::gpu, true, Verdict::pass, "", 2}},
               {{"fast", "route", Device::gpu, true, Verdict::pass, "", 2}},
               {{"host", "route", Device::cpu, true, Verdict::pass, "", 1}}};
  for (const Method method : {Method::span, Method::behind_producer}) {
    for (const int64_t size : {8, 1}) {
      run.timings.push_back({"fast", "logits", method, size, 2, 1.98, 2.02, 50, "base", 3.0});
      run.timings.push_back({"base", "logits", method, size, 6, 5.9, 6.1, 50, "base", 1.0});
    }
  }
  for (Timing& timing : run.timings) {
    if (timing.method == Method::span) timing.kernels = {sample_kernel(timing.tier + "_kernel")};
  }
  run.timings.push_back({"host", "logits", Method::host_clock, 1, 40, 30, 50, 9});
  return {"router-profile --model toy", sample_environment(), {run}};
}

inline size_t widest_line(const std::string& text) {
  size_t width = 0;
  for (const std::string& line : split(text, '\n')) width = std::max(width, display_width(line));
  return width;
}

}  // namespace routerlab::testing
