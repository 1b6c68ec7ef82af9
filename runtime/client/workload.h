// What a stage gives the profiler and the verifier to run.
#pragma once

#include "runtime/protocol/requests.h"

namespace routerlab {

class Composite;

// The least that a call must do, for the roofline.
struct Work {
  int64_t bytes = 0;
  int64_t flops = 0;
};

class Workload {
 public:
  virtual ~Workload() = default;

  // The worker is sent another only when this gives another pointer. A stage that is per token gives one for all
  // cases, and each batch is gathered from its rows. Any other gives a whole batch of that case's size.
  virtual std::shared_ptr<const Problem> problem(const Case& which) = 0;
  virtual std::vector<Variant> variants(int64_t /*batch_size*/) const { return {{}}; }
  virtual Details tier_details(const TierInfo& /*tier*/) const { return {}; }
  // Null unless its stage is made of others.
  virtual Composite* composite() { return nullptr; }

  // By default, each tensor is read or written once, or both. `trial` is one launch of that tier.
  virtual Work work(const std::string& /*step*/, const RunReply& trial) {
    Work all;
    for (const TensorSpec& tensor : trial.signature) {
      const bool is_left_out = tensor.role == Role::output && !trial.outputs.tensors[tensor.name];
      all.bytes += (is_left_out                   ? 0
                    : tensor.role == Role::in_out ? 2
                                                  : 1) *
                   tensor.shape.rows * tensor.shape.row_bytes();
    }
    return all;
  }
};

}  // namespace routerlab
