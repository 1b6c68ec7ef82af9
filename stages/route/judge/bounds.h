// Carries each logit's tolerance through scoring, the selection bias, the group cut and the weights, for one token.
#pragma once

#include <span>
#include <vector>

#include "core/model/outputs.h"
#include "core/model/router.h"

namespace routerlab {

struct Enclosure {
  double low = 0;
  double high = 0;

  bool holds(double value) const { return value >= low && value <= high; }  // never for NaN
};

// What a logit may be once it is rounded as declared. `bias` matters only where it is added after a rounding.
Enclosure logit_interval(double exact, double tolerance, double bias, DType precision, bool rounds_before_bias);

class TokenBounds {
 public:
  TokenBounds(const Router& router, const Precision& precision, const Declaration& declared,
              std::vector<Enclosure> logits, int32_t token_id);

  // Whether some values within the intervals choose these experts, which must be valid and distinct.
  bool admits(std::span<const int32_t> ids) const;
  // Whether every choice within the intervals is this one.
  bool forces(std::span<const int32_t> ids, std::span<const int32_t> kept_groups) const;

  std::vector<Enclosure> weights(std::span<const int32_t> ids) const;

 private:
  struct Ranking {
    std::vector<double> low, high;
    std::vector<Enclosure> groups;  // one that holds every ranked expert, if groups do not matter
    int64_t group_size = 0;
    size_t kept = 1;
  };

  // `denominator_matters` is false where the softmax's denominator cancels.
  Enclosure score(int64_t expert, bool denominator_matters) const;
  Enclosure mixer_score(int32_t expert, std::span<const int32_t> ids) const;
  Ranking ranking() const;

  const Router& router_;
  Precision precision_;
  const Declaration& declared_;
  std::span<const float> selection_bias_;
  std::vector<Enclosure> logits_;  // y
  double largest_logit_ = 0;
  Enclosure denominator_;  // of the softmax, after taking off the largest logit
};

}  // namespace routerlab
