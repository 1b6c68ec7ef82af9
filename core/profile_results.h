// What router-profile measured. docs/profiling.md defines each method.
#pragma once

#include <optional>

#include "core/results.h"

namespace routerlab {

enum class Method { behind_producer, back_to_back, span, host_clock };
constexpr auto enum_names(Method /*tag*/) {
  return std::array{"behind_producer", "back_to_back", "span", "host_clock"};
}

// One tier, doing one stage at one batch size, by one method.
struct Timing {
  std::string tier;
  Stage stage = Stage::route;
  Method method = Method::behind_producer;
  int64_t batch_size = 0;
  double median_us = 0;
  double lower_quartile_us = 0;
  double upper_quartile_us = 0;
  int samples = 0;
  std::string baseline;               // empty if none ran here
  std::optional<double> speedup;      // the baseline's time over this one's
  std::vector<KernelLaunch> kernels;  // for spans
};

struct ProfiledTier : TierOutcome {
  std::vector<std::string> notes;
};

struct ProfileRun {
  FixtureSummary fixture;
  bool pdl = true;
  DType logits_dtype = DType::fp32;
  int weight_copies = 0;       // that GPU timings rotate through
  int64_t rotation_bytes = 0;  // their total size
  bool cold_weights = false;   // whether that is over twice the L2
  std::vector<ProfiledTier> tiers;
  std::vector<Timing> timings;
};

struct ProfileResults {
  std::string command;
  Environment environment;
  std::vector<ProfileRun> runs;  // one for each shape
};

}  // namespace routerlab
