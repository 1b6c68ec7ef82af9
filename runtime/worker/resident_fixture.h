// A router and its tokens on one device.
#pragma once

#include <map>

#include "core/model/router.h"
#include "runtime/protocol/launches.h"
#include "runtime/protocol/requests.h"
#include "runtime/worker/memory.h"

namespace routerlab {

class ResidentFixture {
 public:
  // Both must outlive this.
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

  // Puts in mapped host memory the part of the router that this condition slows, and the rest on the device. No
  // tier's state may outlive a move.
  bool must_move_router(Condition condition) const;
  void move_router(Condition condition);
  // The names of its arrays that no longer hold what they were given.
  std::vector<std::string> changed_arrays() const;
  void restore_router();
  // After its tokens or its rule have changed. The router's arrays keep their addresses.
  void reload();
  // The last use of this fixture, where another router follows it.
  void retire_router();

  // Makes enough copies of the weights that each has left the L2 before its turn comes again.
  Rotation rotation();

 private:
  struct RouterArray {
    const char* name;
    Matrix Router::*given;
    Buffer ResidentFixture::*held;
  };
  static const std::array<RouterArray, 5> router_arrays;

  Device device_;
  const Router& router_;
  Condition slowed_ = Condition::none;
  const Tokens& tokens_;
  RouterSpec spec_;
  Buffer weight_, bias_, selection_bias_, expert_scale_, hash_table_;
  Buffer hidden_, token_ids_, is_padding_;
  std::map<DType, Buffer> logits_;
  Buffer copies_;  // one a row, from copy 1
};

}  // namespace routerlab
