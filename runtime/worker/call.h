// One case made ready to launch, with its buffers allocated.
#pragma once

#include <functional>

#include "runtime/worker/call_plan.h"

namespace routerlab {

struct Launched {
  std::vector<std::pair<const TensorSpec*, View>> results;  // that were returned
  std::string stage;                                        // the step that the named tiers covered
  size_t steps = 0;                                         // that ran
  bool used_own_memory = false;
};

class Call {
 public:
  Call(CallPlan plan, Resident& problem, bool input_in_host_memory = false);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  const CallPlan& plan() const { return plan_; }
  // Of the first tier.
  View tensor(std::string_view name) const { return steps_.front().batch[name]; }
  View input() const { return tensor(first_input(plan_.signature())->name); }

  // Takes the tokens from `first` on, wrapping round at the end of the problem, or of `order` if that lists them.
  // With `staging`, the first input's rows go there in its place.
  void load_tokens(int64_t first, std::span<const int64_t> order = {}, const View& staging = {});
  // Those that a tier must leave alone, as they are now, each with its phrase.
  std::vector<std::pair<std::string, Matrix>> download_inputs() const;
  void prefill_outputs();
  // `tokens` launches fewer rows than were planned, if every tensor is per token or constant.
  const Launched& launch(int copy = 0, bool verifying = false, std::optional<int64_t> tokens = std::nullopt);
  std::vector<std::string> overruns() const;

  // If set, it may point a step at other buffers just before its launch.
  std::function<void(Batch&, bool is_first)> place;
  bool poisoned = true;  // as in Launches

 private:
  struct Step {
    Batch batch;
    std::vector<GuardedBuffer> buffers;  // for each tensor that is neither constant nor an earlier step's result
    GuardedBuffer workspace;
  };

  void for_each_buffer(const std::function<void(const TensorSpec&, const GuardedBuffer&)>& visit) const;
  void pass_results_on(Batch& batch) const;
  void launch_step(size_t index, int copy, Batch& batch);

  CallPlan plan_;
  Resident& problem_;
  std::vector<Step> steps_;
  Launched launched_;
};

}  // namespace routerlab
