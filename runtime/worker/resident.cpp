#include "runtime/worker/resident.h"

#include <algorithm>

#include "runtime/protocol/timing_requests.h"
#include "runtime/worker/gpu.h"

namespace routerlab {
namespace {

Condition of_constants(Condition condition) {
  return condition == Condition::slow_weight || condition == Condition::slow_vectors ? condition : Condition::none;
}

}  // namespace

Resident::Resident(Device device, const Problem& problem) : device_(device), problem_(problem) {
  for (const TensorSpec& spec : signature()) {
    if (is_constant(spec.role) && given(spec.name)) constants_[spec.name] = Buffer(device, given(spec.name));
  }
}

View Resident::constant(std::string_view name, int copy) const {
  const auto held = constants_.find(name);
  View view = held == constants_.end() ? View{} : held->second.view();
  if (view && copy > 0 && spec_of(name).role == Role::weight) view.data = copies_.view().row(copy - 1);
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
  synchronize(device_);
  for (auto& [name, held] : constants_) {
    const View shape = held.view();
    const Condition slows_it = spec_of(name).role == Role::weight ? Condition::slow_weight : Condition::slow_vectors;
    if (slows_it != condition && slows_it != slowed_) continue;
    retire(std::move(held));
    held = slows_it == condition ? Buffer::mapped(shape.dtype, shape.rows, shape.columns)
                                 : Buffer(device_, shape.dtype, shape.rows, shape.columns);
  }
  slowed_ = of_constants(condition);
  restore_constants();
}

std::vector<std::string> Resident::changed_constants() const {
  std::vector<std::string> changed;
  for (const TensorSpec& spec : signature()) {
    if (is_constant(spec.role) && download(device_, constant(spec.name)) != given(spec.name))
      changed.push_back(spec.phrase());
  }
  return changed;
}

void Resident::reload() {
  inputs_.clear();
  copies_ = Buffer();
  move_constants(Condition::none);
}

void Resident::retire_constants() {
  for (auto& [name, held] : constants_) retire(std::move(held));
}

void Resident::restore_constants() {
  for (const auto& [name, held] : constants_) copy(device_, held.view(), given(name).view());
  synchronize(device_);
}

Rotation Resident::rotation() {
  // The L2 is emptied before a chain, so it needs no more than a copy for each call, and one to warm up with.
  constexpr int64_t most_copies = most_chain_calls + 1;
  if (!has_role(signature(), Role::weight)) return {1, 0};
  const std::string& name = std::ranges::find(signature(), Role::weight, &TensorSpec::role)->name;
  const View weight = constant(name);
  const int64_t elements = weight.rows * weight.columns;
  const int64_t bytes = elements * size_of(weight.dtype);
  if (!copies_.view()) {
    const int64_t more = std::clamp<int64_t>(gpu::l2_bytes() * 9 / 4 / bytes, 1, most_copies - 1);
    copies_ = Buffer(device_, weight.dtype, more, elements, (elements + 127) / 128 * 128);
    for (int number = 1; number <= more; ++number) copy(device_, constant(name, number), weight);
  }
  const int64_t copies = copies_.view().rows + 1;
  return {static_cast<int>(copies), copies * bytes};
}

}  // namespace routerlab
