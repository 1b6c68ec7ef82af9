// One step of a layout tier made ready to launch, with its inputs uploaded and its outputs guarded.
#pragma once

#include "runtime/worker/memory.h"
#include "stages/layout/tiers/layout_tier.h"

namespace routerlab {

class LayoutCall {
 public:
  // `inputs` follow inputs_of. An absent one is filled with ordinary numbers.
  LayoutCall(const OpenLayoutTier& tier, const LayoutCase& which, const std::vector<Matrix>& inputs);

  // If this is not empty, nothing else may be used.
  const std::string& declined() const { return declined_; }
  Device device() const { return tier_.info.device; }
  const LayoutCase& which() const { return which_; }
  // The input that the kernel before this step would have written.
  const View& produced_input() const;

  void prefill_outputs() const;
  void launch(bool verifying);
  // Of the last launch, following outputs_of.
  std::vector<Matrix> outputs() const;
  std::vector<std::string> overruns() const;

 private:
  void allocate(const std::vector<Matrix>& inputs);

  const OpenLayoutTier& tier_;
  LayoutCase which_;
  std::string declined_;
  PerLayoutBuffer<Buffer> inputs_;
  PerLayoutBuffer<GuardedBuffer> outputs_;
  GuardedBuffer workspace_;
  rl_layout_batch given_{};
  rl_layout_batch returned_{};
};

}  // namespace routerlab
