#include "runtime/worker/resident.h"

#include <algorithm>
#include <utility>

#include "runtime/protocol/timing_requests.h"
#include "runtime/worker/gpu.h"

namespace routerlab {
namespace {

constexpr int64_t most_slowed_bytes = int64_t{2} << 30;  // which are pinned
constexpr int64_t most_copied_bytes = int64_t{8} << 30;

Condition of_constants(Condition condition) {
  return condition == Condition::slow_weight || condition == Condition::slow_vectors ? condition : Condition::none;
}

// In pieces, since a whole download could double the memory in use.
bool holds(Device device, const View& held, const Matrix& values) {
  const int64_t piece = std::max<int64_t>((int64_t{1} << 24) / held.row_bytes(), 1);
  for (int64_t first = 0; first < held.rows; first += piece) {
    const int64_t count = std::min(piece, held.rows - first);
    if (download(device, held.slice(first, count)) != values.run_of_rows(first, count)) return false;
  }
  return true;
}

int64_t weight_bytes(const Signature& signature) {
  int64_t bytes = 0;
  for (const TensorSpec& spec : signature)
    bytes += spec.role == Role::weight ? spec.shape.rows * spec.shape.row_bytes() : 0;
  return bytes;
}

}  // namespace

Resident::Resident(Device device, const Problem& problem) : device_(device), problem_(problem) {
  for (const TensorSpec& spec : signature()) {
    if (!is_constant(spec.role) || !given(spec.name)) continue;
    const Matrix& values = given(spec.name);
    constants_[spec.name] = values.block() ? Constant{.upload = Upload::of(device, values.block())}
                                           : Constant{.own = Buffer(device, values)};
  }
}

View Resident::constant(std::string_view name, int copy) const {
  if (whole_ != nullptr) return whole_->constant(name, copy);
  const auto found = constants_.find(name);
  if (found == constants_.end()) return {};
  const Constant& held = found->second;
  View view = held.own.view() ? held.own.view() : held.upload->view_of(given(name));
  if (copy > 0 && spec_of(name).role == Role::weight) view.data = held.copies.view().row(copy - 1);
  return view;
}

const View& Resident::input(const std::string& name, DType dtype) {
  Buffer& held = inputs_[{name, dtype}];
  const Matrix& values = given(name);
  if (!held.view()) held = values.dtype() == dtype ? Buffer(device_, values) : Buffer(device_, values.converted(dtype));
  return held.view();
}

bool Resident::must_move_constants(Condition condition) const { return of_constants(condition) != slowed_; }

void Resident::move_constants(Condition condition) {
  if (condition == Condition::slow_weight && weight_bytes(signature()) > most_slowed_bytes)
    throw NotMeasurable("weights of over 2 GiB are not put in host memory");
  synchronize(device_);
  for (auto& [name, held] : constants_) {
    const View shape = constant(name);
    const Condition slows_it = spec_of(name).role == Role::weight ? Condition::slow_weight : Condition::slow_vectors;
    if (slows_it != condition && slows_it != slowed_) continue;
    retire(std::exchange(held.own, {}));
    if (slows_it == condition) {
      held.own = Buffer::mapped(shape.dtype, shape.rows, shape.columns);
    } else if (!held.upload) {
      held.own = Buffer(device_, shape.dtype, shape.rows, shape.columns);
    }
  }
  slowed_ = of_constants(condition);
  restore_constants();
}

std::vector<std::string> Resident::changed_constants() const {
  std::vector<std::string> changed;
  for (const TensorSpec& spec : signature()) {
    if (constants_.contains(spec.name) && !holds(device_, constant(spec.name), given(spec.name)))
      changed.push_back(spec.phrase());
  }
  return changed;
}

void Resident::hand_to(const std::string& tier) {
  if (!last_tier_.empty() && last_tier_ != tier) restore_constants();
  last_tier_ = tier;
  for (const auto& [name, held] : constants_) {
    if (held.upload) held.upload->hand_to(tier);
  }
}

void Resident::reload() {
  inputs_.clear();
  last_tier_.clear();
  for (auto& [name, held] : constants_) held.copies = Buffer();
  move_constants(Condition::none);
}

void Resident::retire_constants() {
  for (auto& [name, held] : constants_) retire(std::move(held.own));
}

void Resident::restore_constants() {
  for (const auto& [name, held] : constants_) {
    if (held.own.view()) copy(device_, held.own.view(), given(name).view());
  }
  synchronize(device_);
}

int64_t Resident::held_bytes() const {
  int64_t bytes = weight_bytes(signature());
  for (const auto& [name, held] : constants_) bytes += held.copies.view().rows * held.copies.view().row_bytes();
  return bytes;
}

Rotation Resident::rotation() {
  const int64_t bytes = weight_bytes(signature());
  if (bytes == 0) return {1, 0};
  const int64_t read = std::max<int64_t>(std::llround(static_cast<double>(bytes) * problem_.weight_share), 1);
  // The L2 is emptied before a chain, so it needs no more than a copy for each call, and one to warm up with.
  const int64_t more =
      std::min(std::clamp<int64_t>(gpu::l2_bytes() * 9 / 4 / read, 1, most_chain_calls), most_copied_bytes / bytes);
  for (auto& [name, held] : constants_) {
    if (spec_of(name).role != Role::weight || held.copies.view()) continue;
    const View weight = constant(name);
    const int64_t elements = weight.rows * weight.columns;
    const int64_t aligned = 256 / std::min<int64_t>(size_of(weight.dtype), 2);
    held.copies = Buffer(device_, weight.dtype, more, elements, (elements + aligned - 1) / aligned * aligned);
    for (int number = 1; number <= more; ++number) copy(device_, constant(name, number), weight);
  }
  return {static_cast<int>(more + 1), (more + 1) * read};
}

}  // namespace routerlab
