// How two recordings of the same tokens differ, such as a trainer's and a server's (docs/disagreement.md).
#pragma once

#include "core/results/verify_results.h"

namespace routerlab {

enum class FlipCause {
  unknown,     // a side's own input is missing
  router,      // FP64 chooses alike on both inputs, and a side strays from it
  input,       // each side agrees with FP64 on its own input
  parameters,  // as for `input`, but the routers' own numbers make the difference
  both,        // FP64's two choices differ, and a side strays from its own too
  tie          // the swapped experts rank equally by the logits of each side that recorded any
};
constexpr auto enum_names(FlipCause /*tag*/) {
  return std::array{"unknown", "router", "input", "parameters", "both", "tie"};
}

// A token that the two sides sent to different sets of experts.
struct RouteFlip {
  int64_t token = 0;
  FlipCause cause = FlipCause::unknown;
  std::vector<int32_t> only_first, only_second;  // experts
  double margin = 0;                             // FP64's at rank k, on the first side's input
  bool beyond_tolerance = false;                 // a side's declared precision cannot explain its choice
  bool is_first = true;                          // the token flipped in no earlier layer
  std::string text;                              // of the token, if the user gave it
};

struct RecordingSide {
  FixtureSummary fixture;
  std::string recording;  // empty for bare ids
  std::string path;
};

// Of one layer.
struct RecordingComparison {
  std::string layer;
  RecordingSide first, second;
  bool two_inputs = false;  // the sides come from different fixtures
  bool borrowed = false;    // but one may hold the other's hidden states in place of its own
  bool same_router = true;
  bool has_weights = false;
  Difference difference;  // without padding, and rows that are not finite
  int64_t inputs_differing = 0;
  double max_input_difference = 0;
  double max_weight_difference = 0;  // for an expert that both chose, where the sets agree
  std::map<std::string, int64_t> flips_by_cause;
  int64_t flips_beyond_tolerance = 0;
  int64_t first_flips = 0;                                     // of tokens that flipped in no earlier layer
  std::vector<int64_t> tokens_by_position, flips_by_position;  // for each run of Disagreement::positions_per_bin
  std::vector<RouteFlip> flips;                                // the first
};

// The sides are not what they should be: "shift", "length", "text", "layer", "zeros", "renumbered" or "unrelated".
struct Mismatch {
  std::string kind, text;
};

struct Disagreement {
  static constexpr size_t most_flips_kept = 100'000;  // over all layers

  std::string command;
  std::vector<Mismatch> mismatches;
  std::vector<std::string> notes;
  int64_t positions_per_bin = 1;
  int64_t tokens_flipped = 0;  // in any layer
  std::vector<RecordingComparison> layers;

  bool is_none() const {
    return mismatches.empty() &&
           std::ranges::all_of(layers, [](const RecordingComparison& one) { return one.difference.identical(); });
  }
};

}  // namespace routerlab
