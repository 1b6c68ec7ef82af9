#include "verify/audits/dispatch_audit.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/support/error.h"
#include "core/support/text.h"

namespace routerlab {
namespace {

constexpr size_t max_failures_of_expectation = 5;
constexpr size_t max_names_shown = 6;
constexpr size_t max_name_length = 80;

KernelExpectation::Range parse_range(const std::string& piece, std::string_view whole) {
  const size_t dash = piece.find('-');
  const auto first = parse_integer(piece.substr(0, dash));
  auto last = first;
  if (dash != std::string::npos) {
    const std::string end = piece.substr(dash + 1);
    last = trimmed(end).empty() ? max_batch_size : parse_integer(end);
  }
  if (!first || !last || *first < 1 || *first > *last || *last > max_batch_size) {
    throw bad_input("--expect-kernel '{}' has the batch sizes '{}': give numbers from 1 to {}, such as 1,8-16,129-",
                    whole, piece, max_batch_size);
  }
  return {*first, *last};
}

std::string sizes_text(const std::set<int64_t>& sizes) { return format_number_list({sizes.begin(), sizes.end()}); }

// A server's step runs hundreds of kernels, so those that look like a router's come first.
std::string names_text(const std::vector<KernelLaunch>& kernels) {
  std::vector<std::string> names;
  for (const KernelLaunch& kernel : kernels) {
    const std::string name = kernel.name.substr(kernel.name.starts_with("void ") ? 5 : 0);
    const std::string shown = name.size() > max_name_length ? name.substr(0, max_name_length) + "..." : name;
    if (std::find(names.begin(), names.end(), shown) == names.end()) names.push_back(shown);
  }
  if (names.size() > max_names_shown) {
    std::stable_partition(names.begin(), names.end(), [](const std::string& name) {
      constexpr std::array hints{"rout", "gate", "gating", "topk", "gemm", "gemv", "nvjet"};
      const std::string lower = lower_case(name);
      return std::any_of(hints.begin(), hints.end(), [&](auto hint) { return lower.find(hint) != std::string::npos; });
    });
    const size_t others = names.size() - max_names_shown;
    names.resize(max_names_shown);
    names.push_back(fmt::format("and {} more", others));
  }
  return names.empty() ? "no kernel" : join(names, "; ");
}

struct Sightings {
  std::set<int64_t> ran;
  std::set<int64_t> missed;
  std::map<std::string, std::set<int64_t>> missed_by_stand_in;
};

Sightings examine(const TierResult& tier, const KernelExpectation& expectation) {
  Sightings found;
  for (const CaseResult& one : tier.cases) {
    if (!one.kernels || !expectation.covers(one.batch_size)) continue;
    const auto matches = [&](const KernelLaunch& kernel) { return expectation.matches(kernel); };
    if (std::any_of(one.kernels->begin(), one.kernels->end(), matches)) {
      found.ran.insert(one.batch_size);
    } else if (found.missed.insert(one.batch_size).second) {
      found.missed_by_stand_in[names_text(*one.kernels)].insert(one.batch_size);
    }
  }
  return found;
}

// One failure for all the batch sizes at which the same kernels ran instead.
std::vector<Failure> failures_of(const Sightings& found, const KernelExpectation& expectation) {
  std::vector<Failure> failures;
  for (const auto& [names, sizes] : found.missed_by_stand_in) {
    const bool sometimes = std::any_of(sizes.begin(), sizes.end(), [&](int64_t m) { return found.ran.contains(m); });
    failures.push_back({.check = checks::dispatch,
                        .batch_size = *sizes.begin(),
                        .message = fmt::format("'{}' did not {}run at M = {}. What ran instead: {}", expectation.name,
                                               sometimes ? "always " : "", sizes_text(sizes), names)});
  }
  std::sort(failures.begin(), failures.end(), [](const auto& a, const auto& b) { return a.batch_size < b.batch_size; });
  failures.resize(std::min(failures.size(), max_failures_of_expectation));
  return failures;
}

std::string why_unchecked(const TierResult& tier, const KernelExpectation& expectation) {
  std::set<int64_t> recorded;
  for (const CaseResult& one : tier.cases) {
    if (one.kernels) recorded.insert(one.batch_size);
  }
  return fmt::format("'{}' was not checked: {}", expectation.text,
                     recorded.empty() ? "no GPU kernels were recorded for this tier"
                                      : "kernels were recorded only at M = " + sizes_text(recorded));
}

}  // namespace

bool KernelExpectation::covers(int64_t batch_size) const {
  return std::any_of(sizes.begin(), sizes.end(),
                     [=](const Range& range) { return range.first <= batch_size && batch_size <= range.last; });
}

bool KernelExpectation::matches(const KernelLaunch& kernel) const {
  return lower_case(kernel.name).find(lower_case(name)) != std::string::npos;
}

KernelExpectation parse_kernel_expectation(std::string_view text) {
  // From the right, since a tier may hold ':' and '=', and a name may hold '::'.
  const size_t colon = text.rfind(':');
  const std::string_view head = text.substr(0, colon);
  const size_t equals = head.rfind('=');
  const bool has_tier = equals != std::string_view::npos;
  KernelExpectation expectation{.text = std::string(text),
                                .tier = std::string(has_tier ? trimmed(head.substr(0, equals)) : ""),
                                .name = std::string(trimmed(has_tier ? head.substr(equals + 1) : head))};
  if (colon == std::string_view::npos || expectation.name.empty() || head.ends_with(':') ||
      (has_tier && expectation.tier.empty())) {
    throw bad_input("--expect-kernel cannot be '{}': write [TIER=]NAME:SIZES, such as tinygemm:1-128", text);
  }
  for (const std::string& piece : split(text.substr(colon + 1), ',')) {
    expectation.sizes.push_back(parse_range(piece, text));
  }
  return expectation;
}

void require_expected_tiers(const std::vector<KernelExpectation>& expectations, const std::vector<std::string>& tiers) {
  for (const KernelExpectation& expectation : expectations) {
    if (!expectation.tier.empty() && std::find(tiers.begin(), tiers.end(), expectation.tier) == tiers.end()) {
      throw bad_input("--expect-kernel '{}' is for a tier that is not in this run: leave '{}=' out, or name one of {}",
                      expectation.text, expectation.tier, join(tiers, ", "));
    }
  }
}

std::vector<int64_t> batch_sizes_to_audit(const std::vector<KernelExpectation>& expectations) {
  std::set<int64_t> ends;
  for (const KernelExpectation& expectation : expectations) {
    for (const auto& range : expectation.sizes) {
      ends.insert(range.first);
      if (range.last != max_batch_size) ends.insert(range.last);
    }
  }
  return {ends.begin(), ends.end()};
}

void audit_dispatch(TierResult& tier, const std::vector<KernelExpectation>& expectations) {
  CheckResult result{.check = checks::dispatch, .verdict = Verdict::pass};
  std::vector<std::string> details;
  for (const KernelExpectation& expectation : expectations) {
    if (!expectation.is_for(tier.name)) continue;
    const Sightings found = examine(tier, expectation);
    if (!found.missed.empty()) {
      result.faults += static_cast<int64_t>(found.missed.size());
      details.push_back(fmt::format("'{}' is missing at M = {}", expectation.name, sizes_text(found.missed)));
      for (Failure& failure : failures_of(found, expectation)) tier.failures.push_back(std::move(failure));
    } else if (found.ran.empty()) {
      result.verdict = Verdict::skipped;
      details.push_back(why_unchecked(tier, expectation));
    } else {
      details.push_back(fmt::format("'{}' ran at M = {}", expectation.name, sizes_text(found.ran)));
    }
  }
  if (details.empty()) return;
  if (result.faults > 0) result.verdict = Verdict::fail;
  result.detail = join(details, "; ");
  tier.checks.push_back(std::move(result));
}

}  // namespace routerlab
