#include "verify/engine/difference.h"

#include <fmt/format.h>

#include <algorithm>

namespace routerlab {
namespace {

bool same_value(float a, float b) { return bits_of(a) == bits_of(b) || (std::isnan(a) && std::isnan(b)); }

bool same_bytes(const Matrix& a, int64_t a_row, const Matrix& b, int64_t b_row) {
  return a.dtype() == b.dtype() && a.columns() == b.columns() &&
         memcmp(a.row_bytes(a_row).data(), b.row_bytes(b_row).data(), a.row_bytes(a_row).size()) == 0;
}

class Comparer {
 public:
  Comparer(const Outputs& a, const Outputs& b) : a_(a), b_(b) {
    total_.ulp_dtype = coarser(Precision::of(a, a.declaration).logits, Precision::of(b, b.declaration).logits);
  }

  void add(int64_t row, int64_t token) {
    ++total_.tokens;
    if (a_.logits && b_.logits) add_logits(row, token);
    if (a_.ids && b_.ids) add_routing(row, token);
  }

  RowComparison result() const { return {total_, first_}; }

 private:
  template <class Value>
  void note(int64_t token, int expert, const char* what, const Value& ours, const Value& theirs) {
    if (first_) return;
    const std::string place = expert >= 0 ? fmt::format(", expert {}", expert) : "";
    first_ = Failure{.token = token,
                     .expert = expert,
                     .message = fmt::format("token {}{}: {} {} against {}", token, place, what, ours, theirs)};
  }

  void add_logits(int64_t row, int64_t token) {
    total_.logits += a_.logits.columns();
    if (same_bytes(a_.logits, row, b_.logits, token)) return;
    const std::vector<float> ours = a_.logits.floats(row);
    const std::vector<float> theirs = b_.logits.floats(token);
    for (int expert = 0; expert < std::ssize(ours); ++expert) {
      if (same_value(ours[expert], theirs[expert])) continue;
      ++total_.logits_differing;
      note(token, expert, "the logit is", ours[expert], theirs[expert]);
      if (!std::isfinite(ours[expert]) || !std::isfinite(theirs[expert])) continue;
      total_.max_ulp = std::max(total_.max_ulp, ulp_distance(total_.ulp_dtype, ours[expert], theirs[expert]));
      total_.max_absolute =
          std::max(total_.max_absolute, std::fabs(static_cast<double>(ours[expert]) - theirs[expert]));
    }
  }

  void add_routing(int64_t row, int64_t token) {
    // Slots for shared experts count only where both have them.
    const size_t slots = std::min(a_.ids.columns(), b_.ids.columns());
    const auto ours = a_.ids.row<int32_t>(row).first(slots);
    const auto theirs = b_.ids.row<int32_t>(token).first(slots);
    const bool same_order = std::equal(ours.begin(), ours.end(), theirs.begin());
    if (!same_order) {
      const bool same_set = std::is_permutation(ours.begin(), ours.end(), theirs.begin());
      ++(same_set ? total_.reordered : total_.rerouted);
      note(token, no_expert, "the ids are", fmt::format("[{}]", fmt::join(ours, " ")),
           fmt::format("[{}]", fmt::join(theirs, " ")));
      if (!same_set) return;
    }
    if (!a_.weights || !b_.weights || (same_order && same_bytes(a_.weights, row, b_.weights, token))) return;
    const std::vector<float> our_weights = a_.weights.floats(row);
    const std::vector<float> their_weights = b_.weights.floats(token);
    for (size_t slot = 0; slot < slots; ++slot) {
      const size_t their_slot =
          same_order ? slot : std::find(theirs.begin(), theirs.end(), ours[slot]) - theirs.begin();
      if (same_value(our_weights[slot], their_weights[their_slot])) continue;
      ++total_.reweighted;
      return note(token, ours[slot], "the weight is", our_weights[slot], their_weights[their_slot]);
    }
  }

  const Outputs& a_;
  const Outputs& b_;
  Difference total_;
  std::optional<Failure> first_;
};

}  // namespace

Difference difference(const Outputs& a, const Outputs& b) {
  return compare_rows(a, b, a.rows(), [&](int64_t token) { return token < b.rows(); }).difference;
}

void accumulate(Difference& total, const Difference& more) {
  total.tokens += more.tokens;
  total.logits += more.logits;
  total.logits_differing += more.logits_differing;
  total.max_ulp = std::max(total.max_ulp, more.max_ulp);
  total.max_absolute = std::max(total.max_absolute, more.max_absolute);
  total.rerouted += more.rerouted;
  total.reordered += more.reordered;
  total.reweighted += more.reweighted;
}

RowComparison compare_rows(const Outputs& a, const Outputs& b, int64_t tokens,
                           const std::function<bool(int64_t)>& counts) {
  Comparer comparer(a, b);
  for (int64_t row = 0; row < a.rows(); ++row) {
    if (counts(row % tokens)) comparer.add(row, row % tokens);
  }
  return comparer.result();
}

}  // namespace routerlab
