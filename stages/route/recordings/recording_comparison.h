// How two recordings of the same tokens differ, such as a trainer's and a server's (docs/audits.md).
#pragma once

#include "core/results/verify_results.h"

namespace routerlab {

enum class FlipCause {
  unknown,     // there is only one side's input
  router,      // FP64 chooses alike on both inputs, and a side strays from it
  input,       // each side agrees with FP64 on its own input
  parameters,  // as for `input`, but the routers' own numbers make the difference
  both         // FP64's two choices differ, and a side strays from its own too
};
constexpr auto enum_names(FlipCause /*tag*/) { return std::array{"unknown", "router", "input", "parameters", "both"}; }

// A token that the two sides sent to different sets of experts.
struct RouteFlip {
  int64_t token = 0;
  FlipCause cause = FlipCause::unknown;
  std::vector<int32_t> only_first, only_second;  // experts
  double margin = 0;                             // FP64's at rank k, on the first side's input
  bool beyond_tolerance = false;                 // a side's declared precision cannot explain its choice
};

struct RecordingSide {
  FixtureSummary fixture;
  std::string recording;
};

struct RecordingComparison {
  static constexpr size_t most_flips_kept = 100'000;

  std::string command;
  RecordingSide first, second;
  bool two_inputs = false;  // the sides come from different files
  bool same_router = true;
  bool has_weights = false;
  Difference difference;  // without padding, and rows that are not finite
  int64_t inputs_differing = 0;
  double max_input_difference = 0;
  double max_weight_difference = 0;  // for an expert that both chose, where the sets agree
  std::map<std::string, int64_t> flips_by_cause;
  int64_t flips_beyond_tolerance = 0;
  std::vector<RouteFlip> flips;  // the first
};

}  // namespace routerlab
