// One case made ready to launch: its tiers chosen, and its buffers allocated.
#pragma once

#include <functional>

#include "runtime/worker/open_tiers.h"

namespace routerlab {

// Which tiers take a case, and with what shapes. It allocates nothing.
struct CallPlan {
  struct Step {
    OpenTier* tier = nullptr;
    Contract contract;
    Batch shapes;
  };

  CallPlan(const Pipeline& pipeline, const ResidentFixture& fixture, const Case& which);

  std::string declined;  // why no tier takes it
  Step first;
  Step gate;  // without a tier where none can be needed
  bool gate_named = false;
  int64_t input_offset = 0;
};

struct Launched {
  View logits, ids, weights;
  Stage stage = Stage::route;  // that the named tiers covered
  Declaration declaration;
  bool used_own_memory = false;
};

class Call {
 public:
  Call(const CallPlan& plan, ResidentFixture& fixture, bool input_in_host_memory = false);

  const CallPlan& plan() const { return plan_; }
  bool is_gate() const { return is_gate_; }
  // Hidden states, or a gate's logits.
  const View& input() const { return input_.view(); }

  // Takes the tokens from `first` on, wrapping round at the end of the fixture, or of `order` if that lists them.
  // With `staging`, the hidden states or logits go there in place of the input.
  void load_tokens(int64_t first, std::span<const int64_t> order = {}, const View& staging = {});
  // The input, the token ids and the padding mask, as they are now.
  std::array<Matrix, 3> download_inputs() const;
  void prefill_outputs();
  // `tokens` launches fewer rows than were planned.
  Launched launch(int copy = 0, bool verifying = false, std::optional<int64_t> tokens = std::nullopt);
  std::vector<std::string> overruns() const;

  // If set, it may point each step at other buffers just before its launch.
  std::function<void(Batch&)> place;
  bool poisoned = true;  // as in Launches

 private:
  // The shapes of a step, over this call's memory.
  Batch batch_for(const CallPlan::Step& step, const GuardedBuffer& ids, const GuardedBuffer& weights,
                  const GuardedBuffer& workspace) const;

  CallPlan plan_;
  ResidentFixture& fixture_;
  bool is_gate_;
  PoisonedBuffer input_;
  Buffer token_ids_, is_padding_;
  GuardedBuffer logits_, ids_, weights_, workspace_;
  GuardedBuffer gate_ids_, gate_weights_, gate_workspace_;
};

}  // namespace routerlab
