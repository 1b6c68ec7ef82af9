// A kernel, or a library's call, that covers one stage of a router. The caller owns every buffer.
#pragma once

#include <memory>

#include "runtime/protocol/requests.h"

namespace routerlab {

// One call's buffers, on the tier's device. A launch may point an output at memory of its own, valid until its next
// launch, or empty one that it does not produce.
struct Batch {
  int64_t tokens = 0;
  View hidden;
  View logits;
  View ids;
  View weights;
  TokenInputs inputs;
  void* workspace = nullptr;
  void* stream = nullptr;
  bool pdl = true;
  bool verifying = false;  // and not being timed or traced
  bool poisoned = true;    // a tier that is being verified may fill its own outputs first
};

// What a tier promises for a router.
struct Contract {
  std::optional<DType> logits_dtype;  // that it writes, or reads if a gate; absent if any will do
  bool writes_logits = true;
  Declaration declaration;
};

// What a tier derives from one copy of a router. Cold timings rotate through many.
class TierState {
 public:
  virtual ~TierState() = default;
};

// Failures are thrown.
class Tier {
 public:
  virtual ~Tier() = default;

  virtual TierInfo info() const = 0;
  virtual Contract contract(const RouterSpec& spec) const = 0;
  virtual std::map<std::string, std::string> versions() const { return {}; }

  // Why it does not support this case, or nothing. `shapes` has no data.
  virtual std::string declines(const RouterView& /*router*/, const Batch& /*shapes*/) { return {}; }
  virtual std::unique_ptr<TierState> prepare(const RouterView& /*router*/, void* /*stream*/) { return nullptr; }
  virtual size_t workspace_bytes(const RouterView& /*router*/, int64_t /*tokens*/) { return 0; }

  // Returns the batch sizes to launch once each. After that, no call may compile or load anything.
  virtual std::vector<int64_t> warm_up(TierState* /*state*/, const RouterView& /*router*/, void* /*stream*/) {
    return {smallest_batch};
  }
  static constexpr int64_t smallest_batch = -1;  // that the tier takes

  virtual void launch(TierState* state, const RouterView& router, Batch& batch) = 0;
};

}  // namespace routerlab
