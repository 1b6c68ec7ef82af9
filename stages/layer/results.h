// What the commands find out about one layer tier. docs/layer.md describes it as JSON.
#pragma once

#include "core/results/results.h"
#include "stages/layer/info.h"

namespace routerlab::layer {

// What a token's bits should not depend on.
enum class Factor { batch, run, ranks };
constexpr auto enum_names(Factor /*tag*/) { return std::array{"batch", "run", "ranks"}; }

// One step whose bits changed although it was given the same tokens.
struct Dependence {
  Factor on = Factor::batch;
  Step step = Step::norm;
  double share = 0;          // of the values that differ: the step's own, or from the experts on the layer's output
  int distinct_outputs = 0;  // over the runs; 0 for the other factors
  std::string text;          // the figure, and the cause if an experiment showed one
};

struct StepResult {
  Step step = Step::norm;
  std::string tier;
  Device device = Device::cpu;
  Details errors;  // as its own stage gives them, at the main batch size
};

struct LayerDetails {
  std::vector<StepResult> steps;
  std::vector<Dependence> dependences;          // for each factor, in the order of the steps
  std::map<std::string, std::string> compared;  // by factor: "at M = 1, 16, 128". Absent if it was not tried
  std::optional<Step> wrong_step;
  std::vector<int> wrong_ranks;
  int processes = 0;                             // 0 for slices of one device
  int64_t rows_judged = 0;                       // of the experts, over all ranks
  std::optional<double> rms_error;               // of the experts, on the rank where it is largest
  std::optional<double> max_share_of_tolerance;  // of any step in any case
  std::string against_recording;

  const Dependence* find(Factor on, Step step) const;
  // Whether a change from run to run, in it or in the experts before it, would hide any other.
  bool is_hidden(Step step) const;

  static LayerDetails of(const Details& details);
  Details packed() const;
};

// "39%", "0.04%"
std::string share_text(double share);
// "3.3e-3"
std::string error_text(double error);

}  // namespace routerlab::layer
