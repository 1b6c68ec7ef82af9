// A problem's tensors on one device.
#pragma once

#include "runtime/protocol/launches.h"
#include "runtime/protocol/requests.h"
#include "runtime/worker/upload.h"

namespace routerlab {

class Resident {
 public:
  // The problem must outlive this.
  Resident(Device device, const Problem& problem);
  // For a tier that does a part of `whole`. It has the settings and the signature of `part`, and the constants of both.
  Resident(const Resident& whole, const Problem& part) : device_(whole.device_), problem_(part), whole_(&whole) {}

  Device device() const { return device_; }
  const Details& settings() const { return problem_.settings; }
  const Signature& signature() const { return problem_.tensors; }

  // Absent if the problem lacks it. Copies from 1 on exist after `rotation`, and differ only in where the weights lie.
  View constant(std::string_view name, int copy = 0) const;
  // Every row of an input, rounded to this type.
  const View& input(const std::string& name, DType dtype);

  // Puts in mapped host memory the constants that this condition slows, and the rest on the device. No tier's state
  // may outlive a move.
  bool must_move_constants(Condition condition) const;
  void move_constants(Condition condition);
  // Those that no longer hold what they were given.
  std::vector<std::string> changed_constants() const;
  // Before a tier runs. One that wrote to a constant must not make the next one fail.
  void hand_to(const std::string& tier);
  // After the problem has changed, but not the shapes of its constants, which keep their addresses.
  void reload();
  // While other problems have their turn.
  void drop_inputs() { inputs_.clear(); }
  // The last use of this, where other constants follow.
  void retire_constants();

  // Makes enough copies of the weights that each has left the L2 before its turn comes again, within a limit of bytes.
  Rotation rotation();
  // Of the weights, with those copies.
  int64_t held_bytes() const;

 private:
  struct Constant {
    std::shared_ptr<Upload> upload;  // if it is shared
    Buffer own;                      // if it is not, or is slowed
    Buffer copies;                   // of a weight: one a row, from copy 1
  };

  void restore_constants();
  const TensorSpec& spec_of(std::string_view name) const { return *find_tensor(signature(), name); }
  const Matrix& given(std::string_view name) const { return *problem_.values[&spec_of(name) - signature().data()]; }

  Device device_;
  const Problem& problem_;
  const Resident* whole_ = nullptr;
  Condition slowed_ = Condition::none;
  std::string last_tier_;
  std::map<std::string, Constant, std::less<>> constants_;
  std::map<std::pair<std::string, DType>, Buffer> inputs_;
};

}  // namespace routerlab
