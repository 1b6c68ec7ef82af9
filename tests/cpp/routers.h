// Seeded routers and logits for the CPU and GPU tests, and a comparison of bits that says where they differ.
#pragma once

#include <algorithm>
#include <array>
#include <string>

#include "core/model/router.h"
#include "core/support/error.h"
#include "core/support/names.h"
#include "core/support/random.h"
#include "kernels/route/cpu/cpu_kernels.h"

namespace routerlab::testing {

inline constexpr std::array<DType, 3> float_types = {DType::bf16, DType::fp16, DType::fp32};

template <class T>
T pick(Random& random, std::initializer_list<T> choices) {
  return choices.begin()[random.below(static_cast<int64_t>(choices.size()))];
}

template <class Draw>
Matrix matrix_of(DType dtype, int64_t rows, int64_t columns, Draw draw) {
  Matrix matrix(dtype, rows, columns);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) write_element(matrix.view(), row, column, draw(row, column));
  }
  return matrix;
}

inline Matrix row_of(const std::vector<float>& values, DType dtype = DType::fp32) {
  return Matrix::from_floats(dtype, 1, static_cast<int64_t>(values.size()), values);
}

template <class T>
const T* data_of(const Matrix& matrix) {
  return matrix ? matrix.view().row<T>(0) : nullptr;
}

inline RouterView host_view(const Router& router, const RouterSpec& spec) {
  return {spec,
          router.weight.view(),
          router.bias.view(),
          data_of<float>(router.selection_bias),
          data_of<float>(router.expert_scale),
          data_of<int32_t>(router.hash_table),
          data_of<float>(router.image_bias),
          data_of<int32_t>(router.replicas)};
}

inline TokenInputs host_inputs(const Tokens& tokens) {
  return {data_of<int32_t>(tokens.token_ids), data_of<uint8_t>(tokens.is_padding), data_of<int32_t>(tokens.given_ids)};
}

// Any rule without further options that validate() accepts, with up to 32 groups.
inline RouterSpec random_gate_spec(Random& random, int most_experts = max_experts) {
  RouterSpec spec;
  RoutingRule& rule = spec.rule;
  const auto up_to = [&](int limit) { return 1 + static_cast<int>(random.below(limit)); };
  rule.groups = random.below(2) == 0 ? 1 : up_to(std::min(32, most_experts));
  const int largest_group = std::max(1, std::min(most_experts, pick(random, {8, 64, 160, 512, 1024})) / rule.groups);
  const int group_size = random.below(4) == 0 ? largest_group : up_to(largest_group);
  spec.experts = rule.groups * group_size;
  rule.top_groups = up_to(rule.groups);
  rule.top_k = up_to(std::min(pick(random, {8, max_top_k}), rule.top_groups * group_size));
  rule.group_score = group_size < 2 ? GroupScore::max : pick(random, {GroupScore::max, GroupScore::top2sum});
  rule.scoring = pick(random, {Scoring::softmax, Scoring::sigmoid, Scoring::sqrtsoftplus});
  rule.renormalize = random.below(3) != 0;
  rule.epsilon = pick(random, {0.0, 0.0, 1e-20, 1e-3});
  rule.scale = pick(random, {1.0, 2.5, 2.827});
  spec.has_selection_bias = random.below(2) == 0;
  spec.has_expert_scale = random.below(4) == 0;
  spec.vocabulary = random.below(8) == 0 ? up_to(50) : 0;
  validate(spec);
  return spec;
}

inline constexpr int further_options = 12;

// Turns on one further option, and changes what else it needs. The result may not be valid.
inline void add_option(int option, RouterSpec& spec, Random& random) {
  RoutingRule& rule = spec.rule;
  const auto up_to = [&](int limit) { return 1 + static_cast<int>(random.below(std::max(1, limit))); };
  switch (option) {
    case 0:
      rule.logit_scale = pick(random, {0.1, 0.5, 3.0});
      return;
    case 1:
      rule.soft_cap = pick(random, {0.7, 5.0, 30.0});
      return;
    case 2:
      rule.bias_on_logits = spec.has_selection_bias = true;
      return;
    case 3:
      rule.group_best = up_to(std::min(8, (spec.experts - rule.shared_experts) / rule.groups));
      return;
    case 4:
      rule.group_quota = (rule.top_k - rule.shared_experts - 1) / rule.top_groups + up_to(2);
      return;
    case 5:
      rule.shared_experts = up_to(3);
      rule.top_k += rule.shared_experts;
      spec.experts += rule.shared_experts;
      return;
    case 6:
      rule.zero_experts = up_to(spec.experts - 1);
      return;
    case 7:
      rule.renormalize = true;
      rule.sum_floor = pick(random, {0x1p-14, 0.5, 3.0});
      return;
    case 8:
      rule.mixer_threshold = pick(random, {0.02, 0.3});
      rule.scoring = Scoring::softmax;
      rule.renormalize = spec.has_selection_bias = false;
      rule.groups = rule.top_groups = 1;
      return;
    case 9:
      spec.has_image_bias = true;
      spec.has_selection_bias |= !spec.hashed();
      rule.image_token_first = up_to(10);
      rule.image_token_last = rule.image_token_first + pick(random, {0, 4, 20});
      return;
    case 10:
      spec.replicas = up_to(3);
      return;
    default:
      spec.has_given_ids = true;
  }
}

// A valid rule with that further option, and sometimes with others.
inline RouterSpec random_extended_spec(Random& random, int option, int most_experts = max_experts) {
  while (true) {
    RouterSpec spec = random_gate_spec(random, most_experts);
    const bool alone = random.below(3) == 0;
    for (int other = 0; other < further_options; ++other) {
      if (other == option || (!alone && random.below(5) == 0)) add_option(other, spec, random);
    }
    try {
      validate(spec);
      return spec;
    } catch (const Error&) {
      continue;
    }
  }
}

enum class Logits { ordinary, tied, wide, underflowing, one_lane, not_finite };

inline float draw_logit(Logits kind, int64_t expert, Random& random) {
  switch (kind) {
    case Logits::tied:
      return pick(random, {-1.0F, -0.0F, 0.0F, 0.5F, 18.0F, 19.0F});
    case Logits::wide:
      return 400 * random.uniform() - 200;
    case Logits::underflowing:
      return -95 + 6 * random.bell();
    case Logits::one_lane:  // one lane of a warp holds all the best
      return random.bell() + (expert % 32 == 5 ? 8.0F : 0.0F);
    case Logits::not_finite:
      return pick(random, {NAN, INFINITY, -INFINITY, random.bell(), random.bell()});
    default:
      return 2 * random.bell();
  }
}

struct GateCase {
  Router router;
  Tokens tokens;

  RouterSpec spec() const { return spec_of(router, tokens); }
};

// Rows take the kinds of logits in turn.
inline GateCase gate_case(const RouterSpec& spec, DType dtype, int64_t rows, const std::vector<Logits>& kinds,
                          Random& random) {
  GateCase made;
  made.router.rule = spec.rule;
  made.tokens.logits = matrix_of(dtype, rows, spec.experts, [&](int64_t row, int64_t expert) {
    return draw_logit(kinds[row % kinds.size()], expert, random);
  });
  const auto per_expert = [&](float mean, float spread) {
    return matrix_of(DType::fp32, 1, spec.experts, [&](int64_t, int64_t) { return mean + spread * random.bell(); });
  };
  if (spec.has_selection_bias) {
    const float mean = pick(random, {-3.0F, 0.0F, 7.0F});
    made.router.selection_bias = per_expert(mean, pick(random, {0.0F, 0.02F, 0.3F}));
  }
  if (spec.has_expert_scale) made.router.expert_scale = per_expert(1, 0.2F);
  const auto integers = [&](int64_t count, int64_t columns, int64_t limit) {
    std::vector<int32_t> values(count * columns);
    for (int32_t& value : values) value = static_cast<int32_t>(random.below(limit));
    return Matrix::from_integers(count, columns, values);
  };
  if (spec.hashed()) made.router.hash_table = integers(spec.vocabulary, spec.rule.top_k, spec.experts);
  if (spec.hashed() || spec.has_image_bias)
    made.tokens.token_ids = integers(rows, 1, spec.hashed() ? spec.vocabulary : 32);
  if (spec.has_image_bias) made.router.image_bias = per_expert(0, 0.3F);
  if (spec.has_given_ids) made.tokens.given_ids = integers(rows, spec.rule.top_k, spec.experts);
  if (spec.replicas > 0) {
    made.router.replicas = Matrix(DType::int32, spec.experts, spec.replicas);
    for (int expert = 0; expert < spec.experts; ++expert) {
      const int64_t count = 1 + random.below(spec.replicas);
      for (int i = 0; i < spec.replicas; ++i) {
        made.router.replicas.row<int32_t>(expert)[i] = i < count ? (spec.replicas - i) * spec.experts - 1 - expert : -1;
      }
    }
  }
  return made;
}

struct Routes {
  Matrix ids;
  Matrix weights;
};

inline Routes route_on_cpu(const Router& router, const Tokens& tokens) {
  const int64_t rows = tokens.logits.rows();
  Routes routes{Matrix(DType::int32, rows, router.rule.top_k), Matrix(DType::fp32, rows, router.rule.top_k)};
  kernels::cpu_gate(host_view(router, spec_of(router, tokens)), tokens.logits.view(), host_inputs(tokens),
                    routes.ids.view(), routes.weights.view());
  return routes;
}

// Empty if the bits agree, or both are NaN. Otherwise the count of differences, and the first few.
inline std::string differences(const Matrix& got, const Matrix& wanted) {
  if (got == wanted) return "";
  if (got.dtype() != wanted.dtype() || got.rows() != wanted.rows() || got.columns() != wanted.columns()) {
    return "the types or shapes differ";
  }
  const auto values = [](const Matrix& matrix, int64_t row) {
    if (is_float(matrix.dtype())) return matrix.floats(row);
    return std::vector<float>(matrix.row<int32_t>(row).begin(), matrix.row<int32_t>(row).end());
  };
  int64_t count = 0;
  std::string first;
  for (int64_t row = 0; row < got.rows(); ++row) {
    const std::vector<float> a = values(got, row);
    const std::vector<float> b = values(wanted, row);
    for (size_t i = 0; i < a.size(); ++i) {
      if (bits_of(a[i]) == bits_of(b[i]) || (std::isnan(a[i]) && std::isnan(b[i])) || ++count > 6) continue;
      first +=
          fmt::format("\n[{}, {}] is {} ({:08x}), not {} ({:08x})", row, i, a[i], bits_of(a[i]), b[i], bits_of(b[i]));
    }
  }
  return count == 0 ? "" : fmt::format("{} of {} differ:{}", count, got.rows() * got.columns(), first);
}

}  // namespace routerlab::testing
