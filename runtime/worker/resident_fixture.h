// A router and its tokens on one device.
#pragma once

#include <map>

#include "core/router.h"
#include "runtime/requests.h"
#include "runtime/worker/memory.h"

namespace routerlab {

class ResidentFixture {
 public:
  // `tokens` must outlive this.
  ResidentFixture(Device device, const Router& router, const Tokens& tokens);

  Device device() const { return device_; }
  const RouterSpec& spec() const { return spec_; }
  int64_t token_count() const { return tokens_.count(); }

  const View& hidden() const { return hidden_.view(); }
  const View& logits(DType dtype);
  const View& token_ids() const { return token_ids_.view(); }
  const View& is_padding() const { return is_padding_.view(); }

  // Copy 0 is the router itself. The others exist after `rotation`, and differ only in where their weights lie.
  RouterView router(int copy = 0) const;

  // Makes enough copies of the weights that each has left the L2 before its turn comes again.
  Rotation rotation();

 private:
  Device device_;
  const Tokens& tokens_;
  RouterSpec spec_;
  Buffer weight_, bias_, selection_bias_, expert_scale_, hash_table_;
  Buffer hidden_, token_ids_, is_padding_;
  std::map<DType, Buffer> logits_;
  Buffer copies_;  // one a row, from copy 1
};

}  // namespace routerlab
