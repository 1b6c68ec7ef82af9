// A kernel, or a library's call, as the worker sees it. The worker owns every buffer.
#pragma once

#include "runtime/protocol/tier_name.h"
#include "runtime/worker/host.h"
#include "runtime/worker/resident.h"

namespace routerlab {

constexpr size_t max_tensors = 24;  // of one call

// One call's buffers, on the tier's device. A launch may point a result at memory of its own, valid until its next
// launch, or empty an output that it does not produce.
struct Batch {
  std::string step;  // a tier that does not say which it covers sets this as it launches
  int64_t tokens = 0;
  const Signature* signature = nullptr;
  std::array<View, max_tensors> views;  // in its order
  void* workspace = nullptr;
  void* stream = nullptr;
  bool pdl = true;
  bool verifying = false;  // and not being timed or traced
  bool poisoned = true;    // a tier that is being verified may fill its own outputs first

  // Null, or an absent view, if the call has no such tensor.
  View* find(std::string_view name) {
    const TensorSpec* spec = find_tensor(*signature, name);
    return spec == nullptr ? nullptr : &views[spec - signature->data()];
  }
  View operator[](std::string_view name) const {
    const TensorSpec* spec = find_tensor(*signature, name);
    return spec == nullptr ? View{} : views[spec - signature->data()];
  }
};

// What a tier takes and promises for a case.
struct Terms {
  Signature signature;  // the worker gives the tensors that are per token their rows
  Details declaration;
  std::string declined;
};

// What a tier derives from one copy of the constants. Cold timings rotate through many.
class TierState {
 public:
  virtual ~TierState() = default;
};

// Failures are thrown.
class Tier {
 public:
  virtual ~Tier() = default;

  virtual TierInfo info() const = 0;
  virtual std::map<std::string, std::string> versions() const { return {}; }
  virtual Terms terms(const Resident& problem, const Case& /*which*/) const { return {problem.signature()}; }

  // Why it does not support this case, or nothing. `shapes` has no data.
  virtual std::string declines(const Resident& /*problem*/, const Batch& /*shapes*/) { return {}; }
  virtual size_t workspace_bytes(const Resident& /*problem*/, const Batch& /*shapes*/) { return 0; }
  virtual std::unique_ptr<TierState> prepare(const Resident& /*problem*/, int /*copy*/) { return nullptr; }

  // Returns the batch sizes to launch once each. After that, no call may compile or load anything.
  virtual std::vector<int64_t> warm_up(TierState* /*state*/) { return {smallest_batch}; }
  static constexpr int64_t smallest_batch = -1;  // that the tier takes

  virtual void launch(TierState* state, Batch& batch) = 0;
};

// A stage's side of the worker.
struct StageTiers {
  const StageInfo& info;
  std::unique_ptr<Tier> (*open)(const TierChoice& choice, rl_tier_opener opener);
};

// As rl_worker_serve, with these stages.
int serve(int socket, rl_tier_opener opener, std::span<const StageTiers> stages);

}  // namespace routerlab
