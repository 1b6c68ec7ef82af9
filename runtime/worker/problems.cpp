#include "runtime/worker/problems.h"

#include <algorithm>

#include "core/tensor/shared_block.h"

namespace routerlab {
namespace {

// Of the earlier problems. A tier may have prepared as much again.
constexpr int64_t most_kept_bytes = int64_t{12} << 30;

// The constants that a problem has, as they are sent.
std::vector<std::pair<std::string, const Matrix*>> constants_of(const Problem& problem) {
  std::vector<std::pair<std::string, const Matrix*>> constants;
  for (size_t i = 0; i < problem.tensors.size(); ++i) {
    if (is_constant(problem.tensors[i].role)) constants.emplace_back(problem.tensors[i].name, problem.values[i]);
  }
  return constants;
}

bool same_constants(const Problem& a, const Problem& b, bool in_values) {
  return std::ranges::equal(constants_of(a), constants_of(b), [&](const auto& ours, const auto& theirs) {
    const Matrix &x = *ours.second, &y = *theirs.second;
    return ours.first == theirs.first && x.block() == y.block() &&
           (in_values ? x == y : x.rows() == y.rows() && x.first_rows(0) == y.first_rows(0));
  });
}

bool is_kept(const Problem& problem) {
  return std::ranges::any_of(constants_of(problem), [](const auto& one) { return one.second->block() != nullptr; });
}

bool is_abandoned(const Problem& problem) {
  return std::ranges::any_of(constants_of(problem), [](const auto& one) {
    return one.second->block() && one.second->block()->is_abandoned();
  });
}

}  // namespace

Problems::~Problems() {
  while (!loaded_.empty()) drop(loaded_.begin());
}

Problems::Place Problems::drop(Place place) {
  for (auto& [device, resident] : place->residents) {
    tiers_.forget_states(resident);
    resident.retire_constants();
  }
  return loaded_.erase(place);
}

void Problems::load(Problem next, std::vector<Matrix> values) {
  const auto held = std::make_shared<const std::vector<Matrix>>(std::move(values));
  next.owner = held;
  for (size_t taken = 0; const TensorSpec& spec : next.tensors)
    next.values.push_back(spec.role == Role::output ? nullptr : &held->at(taken++));
  tiers_.forget_launches();
  Loaded& last = loaded_.front();
  for (auto& [device, resident] : last.residents) resident.drop_inputs();

  // A tier may cache what it derives from a weight by its address. So constants that come again stay where they are,
  // and others never take their place. After a rewrite, a tier may hold a stale copy for those addresses.
  if (!is_kept(last.problem)) {
    next.rewrites &=
        !last.residents.empty() && next.settings == last.problem.settings && same_constants(next, last.problem, false);
    if (next.rewrites || (!last.problem.rewrites && same_constants(next, last.problem, true))) {
      for (auto& [device, resident] : last.residents) tiers_.forget_states(resident);
      last.problem = std::move(next);
      for (auto& [device, resident] : last.residents) resident.reload();
      return;
    }
    drop(loaded_.begin());
  }
  next.rewrites = false;
  auto known = std::ranges::find_if(loaded_, [&](const Loaded& one) {
    return one.problem.settings == next.settings && same_constants(next, one.problem, true);
  });
  if (known == loaded_.end()) known = loaded_.emplace(known);
  known->problem = std::move(next);
  loaded_.splice(loaded_.begin(), loaded_, known);
}

Resident& Problems::resident(Device device) {
  Loaded& present = loaded_.front();
  const auto [entry, is_new] = present.residents.try_emplace(device, device, present.problem);
  // Only now, so that new constants cannot lie where the last ones did.
  if (is_new) drop_unwanted();
  return entry->second;
}

void Problems::drop_unwanted() {
  int64_t bytes = 0;
  for (auto place = std::next(loaded_.begin()); place != loaded_.end();) {
    int64_t more = 0;
    for (const auto& [device, resident] : place->residents) more += resident.held_bytes();
    const bool stays = !is_abandoned(place->problem) && bytes + more <= most_kept_bytes;
    bytes += stays ? more : 0;
    place = stays ? std::next(place) : drop(place);
  }
}

}  // namespace routerlab
