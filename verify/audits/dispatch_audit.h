// Whether the kernel that was meant for a batch size really ran there (docs/audits.md).
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/results/verify_results.h"

namespace routerlab {

struct KernelExpectation {
  struct Range {
    int64_t first = 1;
    int64_t last = max_batch_size;  // an open end
  };

  std::string text;  // as the user wrote it
  std::string tier;  // empty for every tier
  std::string name;  // a part of the kernel's name, in any letter case
  std::vector<Range> sizes;

  bool is_for(std::string_view tier_name) const { return tier.empty() || tier == tier_name; }
  bool covers(int64_t batch_size) const;
  bool matches(const KernelLaunch& kernel) const;
};

// [TIER=]NAME:SIZES, such as "tinygemm:1-128" or "ladder=nvjet:129-". Throws bad_input.
KernelExpectation parse_kernel_expectation(std::string_view text);

// Throws bad_input for an expectation whose TIER is none of these: it would never be checked.
void require_expected_tiers(const std::vector<KernelExpectation>& expectations, const std::vector<std::string>& tiers);

// The ends of every range, rising. An open range gives only its start.
std::vector<int64_t> batch_sizes_to_audit(const std::vector<KernelExpectation>& expectations);

// Appends the result of the dispatch check and its failures, unless no expectation is for this tier. An expectation
// that covers no case with recorded kernels makes it skipped. The tier's own verdict is left to the caller.
void audit_dispatch(TierResult& tier, const std::vector<KernelExpectation>& expectations);

}  // namespace routerlab
