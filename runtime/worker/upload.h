// A shared block on one device. Every problem that has some of its rows uses the same copy.
#pragma once

#include "runtime/worker/memory.h"

namespace routerlab {

class Upload {
 public:
  // It lasts while anything holds it.
  static std::shared_ptr<Upload> of(Device device, const std::shared_ptr<SharedBlock>& block);

  Upload(Device device, const std::shared_ptr<SharedBlock>& block);
  ~Upload();
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;

  // `part` lies in the block.
  View view_of(const Matrix& part) const;
  // Undoes whatever another tier may have written to it.
  void hand_to(const std::string& tier);

 private:
  Device device_;
  Matrix source_;
  Buffer held_;
  Buffer pristine_;  // on a GPU, once tiers take turns
  std::string last_tier_;
};

}  // namespace routerlab
