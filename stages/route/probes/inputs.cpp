#include "stages/route/probes/inputs.h"

#include <algorithm>
#include <limits>

#include "core/model/options.h"
#include "stages/route/probes/designs.h"

namespace routerlab::probes {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

constexpr const char* rewrite_attribute = "rewritten_in_place";

void add(Inputs& trials, Fixture fixture) { trials.emplace_back(std::make_shared<const Fixture>(std::move(fixture))); }

Inputs trials_of(const References& ordinary, const std::vector<Design>& designs) {
  Inputs trials;
  for (const Design& design : designs) {
    for (Fixture& part : realise(ordinary.fixture(), design)) add(trials, std::move(part));
  }
  return trials;
}

// With no ties, which have a probe of their own.
std::vector<Row> uniform_rows(Random& random, int rows, int experts, float low, float high) {
  std::vector<Row> all(rows);
  for (Row& row : all) row = shuffled_steps(random, experts, low, (high - low) / experts);
  return all;
}

template <class Draw>
void fill_matrix(Matrix& matrix, Draw draw) {
  const View view = matrix.view();
  for (int64_t row = 0; row < view.rows; ++row) {
    for (int64_t column = 0; column < view.columns; ++column) write_element(view, row, column, draw());
  }
}

// Hidden states, or the logits of a fixture that has none.
View inputs_of(Fixture& fixture) {
  return (fixture.tokens.hidden ? fixture.tokens.hidden : fixture.tokens.logits).view();
}

void fill_row(const View& view, int64_t row, float value) {
  for (int64_t column = 0; column < view.columns; ++column) write_element(view, row, column, value);
}

// Each of the best experts trails the one before it by just less than the threshold, or just more. Below zero the gap
// is measured against the trailing logit.
Design around_the_mixer_threshold(const RouterSpec& spec, Random& random) {
  Design design;
  for (const float top : {6.0F, 1.5F, -1.5F, -6.0F}) {
    for (const float share : {0.3F, 0.6F, 0.9F, 0.99F, 1.01F, 1.1F, 1.6F}) {
      const float ratio = std::max(1 - share * static_cast<float>(spec.rule.mixer_threshold), 0.01F);
      Row& row = design.logits.emplace_back(shuffled_steps(random, spec.experts, 0, 1));
      for (float& place : row) {
        const float logit = top * std::pow(ratio, top > 0 ? place : -place);
        place = place <= static_cast<float>(spec.rule.top_k + 1) ? std::max(logit, -180.0F) : -200 - place / 64;
      }
    }
  }
  return design;
}

// A softmax's chosen scores are small only beside a star that the selection bias, or a list of ids, passes over.
Design around_the_floor(const RouterSpec& spec, Random& random) {
  const bool is_softmax = spec.rule.scoring == Scoring::softmax;
  const float power = spec.rule.scoring == Scoring::sqrtsoftplus ? 2 : 1;
  const auto at_floor = static_cast<float>(std::log(spec.rule.sum_floor / spec.rule.top_k));
  Design design{.selection_bias = Row(spec.experts)};
  if (is_softmax) design.selection_bias.front() = -250;
  for (const float offset : {-8.0F, -4.0F, -2.0F, -1.0F, -0.5F, 0.0F, 0.5F, 1.0F, 2.0F}) {
    const float level = std::clamp(power * (at_floor + offset), -200.0F, 200.0F);
    for (Row& row : uniform_rows(random, 4, spec.experts, level - 0.5F, level)) {
      if (is_softmax) row.front() = 0;
      design.logits.push_back(std::move(row));
    }
  }
  return design;
}

}  // namespace

Inputs negative_values(const References& ordinary) {
  const RouterSpec spec = ordinary.fixture().spec();
  Random random(1);
  std::vector<Row> rows;
  for (const float top : {-0.01F, -1.5F, -3.0F, -6.0F}) {
    for (Row& row : uniform_rows(random, 4, spec.experts, top - 4, top)) rows.push_back(std::move(row));
  }
  // Fewer than k of these are above zero.
  for (int positive = 1; positive < std::min(spec.rule.top_k, 4); ++positive) {
    Row& row = rows.emplace_back(uniform_row(random, spec.experts, -6, -2));
    for (int i = 0; i < positive; ++i) row[random.below(spec.experts)] = 1 + random.uniform();
  }
  std::vector<Design> designs = {{rows}};
  if (!spec.has_selection_bias) return trials_of(ordinary, designs);
  for (const float top : {-1.0F, -20.0F})
    designs.push_back({rows, {}, uniform_row(random, spec.experts, top - 1, top)});
  return trials_of(ordinary, designs);
}

Inputs strong_biases(const References& ordinary) {
  const RouterSpec spec = ordinary.fixture().spec();
  const bool biases_the_choice = spec.has_selection_bias || spec.has_image_bias;
  if (!spec.has_bias && !biases_the_choice) return {};
  Random random(2);
  std::vector<Row> rows = uniform_rows(random, 15, spec.experts, -2, 2);
  rows.emplace_back(spec.experts);
  std::vector<Design> designs;
  if (spec.has_bias) designs.push_back({rows, uniform_row(random, spec.experts, -4, 4)});
  if (biases_the_choice) designs.push_back({rows, {}, uniform_row(random, spec.experts, 0, 2)});
  return trials_of(ordinary, designs);
}

Inputs group_edges(const References& ordinary) {
  const RouterSpec spec = ordinary.fixture().spec();
  if ((!spec.rule.drops_groups() && spec.rule.group_quota == 0) || spec.hashed() || spec.has_given_ids) return {};
  Random random(3);
  const int size = ranked_experts(spec.rule, spec.experts) / spec.rule.groups;
  std::vector<Row> rows;
  const int groups_tried = std::min(spec.rule.groups, 16);
  for (int i = 0; i < groups_tried; ++i) {
    const int first = i * (spec.rule.groups - 1) / (groups_tried - 1) * size;
    const auto with_group = [&](const Row& members) {
      std::ranges::copy(members, rows.emplace_back(uniform_row(random, spec.experts, -1, 1)).begin() + first);
    };
    with_group(uniform_row(random, size, 2, 3));
    // One star among weak members wins by the largest, and loses by the sum of two. Equal twins win by either.
    Row members = uniform_row(random, size, -6, -5);
    members.back() = 1.25F;
    with_group(members);
    members.front() = members.back();
    with_group(members);
  }
  for (const float slope : {-4.0F, 4.0F}) {
    Row& row = rows.emplace_back(spec.experts);
    for (int expert = 0; expert < spec.experts; ++expert) row[expert] = slope * expert / spec.experts;
  }
  std::vector<Design> designs = {{rows}};
  if (spec.has_selection_bias) designs.push_back({rows, {}, uniform_row(random, spec.experts, -3.02F, -3)});
  return trials_of(ordinary, designs);
}

Inputs every_expert(const References& ordinary) {
  const RouterSpec spec = ordinary.fixture().spec();
  Random random(4);
  const int ranked = ranked_experts(spec.rule, spec.experts);
  const int size = ranked / spec.rule.groups;
  std::vector<Row> rows = uniform_rows(random, spec.experts, spec.experts, 0, 1);
  for (int expert = 0; expert < ranked; ++expert) {
    for (int mate = 1; mate < std::max(group_terms(spec.rule), 2); ++mate)  // so that its group is kept
      rows[expert][expert / size * size + (expert + mate) % size] = 2;
    rows[expert][expert] = 3;
  }
  return trials_of(ordinary, {{rows}});
}

Inputs close_logits(const References& ordinary) {
  const RouterSpec spec = ordinary.fixture().spec();
  Random random(5);
  std::vector<Row> rows;
  for (int i = 0; i < 16; ++i) {
    const bool finest = spec.weight_dtype == DType::fp32 && i % 2 == 1;
    rows.push_back(shuffled_steps(random, spec.experts, i < 8 ? 1.0F : 2.0F, finest ? 0x1p-17F : 0x1p-12F));
  }
  return trials_of(ordinary, {{.logits = rows, .every_bit = true}});
}

Inputs close_biases(const References& ordinary) {
  const RouterSpec spec = ordinary.fixture().spec();
  Random random(6);
  // Equal logits leave the choice to the biases. Nearly equal ones show what a kernel has made of them.
  std::vector<Row> rows = uniform_rows(random, 8, spec.experts, 0, static_cast<float>(spec.experts) * 0x1p-12F);
  rows.emplace(rows.begin(), spec.experts);
  std::vector<Design> designs;
  for (const float level : {7.0F, -7.0F}) {
    if (spec.has_selection_bias) designs.push_back({rows, {}, shuffled_steps(random, spec.experts, level, 0x1p-12F)});
  }
  if (spec.has_bias && spec.bias_dtype == DType::fp32)
    designs.push_back({rows, shuffled_steps(random, spec.experts, 1, 0x1p-12F)});
  return trials_of(ordinary, designs);
}

Inputs one_hot(const References& ordinary) {
  const RouterSpec spec = ordinary.fixture().spec();
  if (spec.hidden == 0) return {};
  Random random(7);
  // Every bit of the significand counts. It stays clear of 2, where a rounded first term would need one more.
  const auto full = [&] { return (1 + 0.9F * random.uniform()) * (random.below(2) == 0 ? 1.0F : -0.5F); };
  const auto power_of_two = [&] { return std::ldexp(1.0F, static_cast<int>(random.below(4)) - 2); };
  Inputs trials;
  for (const bool full_weights : {true, false}) {
    if (!full_weights && spec.input_dtype == DType::bf16) break;
    const int64_t count = std::min(spec.hidden, 48);
    Fixture fixture = blank_like(ordinary.fixture(), count);
    fill_matrix(fixture.router.weight, [&] { return full_weights ? full() : power_of_two(); });
    for (int64_t token = 0; token < count; ++token) {
      const int64_t column = token % 3 == 0   ? token / 3
                             : token % 3 == 1 ? spec.hidden - 1 - token / 3
                                              : random.below(spec.hidden);
      write_element(fixture.tokens.hidden.view(), token, column, full_weights ? 1.0F : full());
    }
    add(trials, std::move(fixture));
  }
  return trials;
}

Inputs whole_numbers(const References& ordinary) {
  const RouterSpec spec = ordinary.fixture().spec();
  if (spec.hidden == 0) return {};
  Random random(8);
  // 15 x 15 x H stays below 2^24. A power of two then brings the logits to an ordinary size.
  const auto whole = [&] { return static_cast<float>(random.below(31) - 15); };
  const float unit = std::ldexp(1.0F, -6 - std::ilogb(spec.hidden) / 2);
  Fixture fixture = blank_like(ordinary.fixture(), 16);
  fill_matrix(fixture.tokens.hidden, whole);
  for (Matrix* matrix : {&fixture.router.weight, &fixture.router.bias})
    fill_matrix(*matrix, [&] { return whole() * unit; });
  Inputs trials;
  add(trials, std::move(fixture));
  return trials;
}

Inputs ties(const References& ordinary) {
  const RouterSpec spec = ordinary.fixture().spec();
  Random random(9);
  std::vector<Row> rows = {Row(spec.experts), Row(spec.experts, 1.0F)};
  const auto last_place = static_cast<float>(spec.experts - spec.rule.top_k);
  for (int i = 0; i < 14; ++i) {
    // Two or three share rank k, and in some rows those above it are equal too.
    Row& row = rows.emplace_back(shuffled_steps(random, ranked_experts(spec.rule, spec.experts), 0, 1));
    for (float& place : row) {
      const float above = place - last_place;
      place = above > 0 ? (i % 4 < 2 ? 2 + above / 16 : 3) : above >= static_cast<float>(-1 - i % 2) ? 2 : 1;
    }
    row.resize(spec.experts, 1);
  }
  return trials_of(ordinary, {{rows}});
}

Inputs thresholds(const References& ordinary) {
  const RouterSpec spec = ordinary.fixture().spec();
  Random random(13);
  if (spec.rule.mixer_threshold > 0) return trials_of(ordinary, {around_the_mixer_threshold(spec, random)});
  return spec.rule.sum_floor > 0 ? trials_of(ordinary, {around_the_floor(spec, random)}) : Inputs();
}

Inputs extreme_logits(const References& ordinary) {
  const int experts = ordinary.fixture().spec().experts;
  Random random(10);
  std::vector<Row> rows;
  // Around where fp32 loses e^z beside 1, and where e^z and its square root overflow and underflow.
  for (const float size : {12.0F, 17.0F, 20.0F, 25.0F, 40.0F, 60.0F, 80.0F, 88.0F, 92.0F, 104.0F, 120.0F, 198.0F}) {
    for (const float centre : {-size, size}) rows.push_back(uniform_row(random, experts, centre - 2, centre + 2));
  }
  for (int i = 0; i < 4; ++i) rows.push_back(shuffled_steps(random, experts, -200, 400.0F / experts));
  for (const float rest : {-198.0F, 0.0F}) {
    for (const float star : {95.0F, 200.0F})
      rows.emplace_back(uniform_row(random, experts, rest - 2, rest + 2))[random.below(experts)] = star;
  }
  return trials_of(ordinary, {{rows}});
}

Inputs non_finite_rows(const References& ordinary) {
  const RouterSpec spec = ordinary.fixture().spec();
  constexpr int64_t count = 31;
  constexpr std::array values = {not_a_number, infinity, -infinity};
  Random random(11);
  Inputs trials;

  // Each value fills one row, and is the first or the last element of two more.
  Fixture mixed = ordinary.sample(run_of(0, count)).fixture();
  mixed.origin = Origin::synthetic;
  const View inputs = inputs_of(mixed);
  for (int i = 0; i < 3; ++i) {
    fill_row(inputs, 1 + 10 * i, values[i]);
    write_element(inputs, 4 + 10 * i, 0, values[i]);
    write_element(inputs, 7 + 10 * i, inputs.columns - 1, values[i]);
  }
  add(trials, std::move(mixed));
  for (int i = 0; i < 3; ++i) {
    References& trial = trials.back();
    trial.replace_gate_logits(1 + 10 * i, Row(spec.experts, values[i]));
    Row few = uniform_row(random, spec.experts, -2, 2);
    few.front() = few[random.below(spec.experts)] = values[i];
    trial.replace_gate_logits(4 + 10 * i, few);
    Row all_but_one(spec.experts, values[i]);
    if (spec.experts > 1) all_but_one[random.below(spec.experts)] = 1;
    trial.replace_gate_logits(7 + 10 * i, all_but_one);
  }
  if (spec.hidden == 0) return trials;

  // Only under weights of one sign does an infinite input make every logit the same infinity.
  Fixture one_sign = blank_like(ordinary.fixture(), 7);
  fill_matrix(one_sign.router.weight, [&] { return 1 + random.uniform(); });
  for (int64_t token = 0; token < one_sign.tokens.count(); ++token) {
    const float value = token == 2 ? infinity : token == 5 ? -infinity : 1.0F;
    write_element(inputs_of(one_sign), token, token % spec.hidden, value);
  }
  add(trials, std::move(one_sign));
  return trials;
}

Inputs padding_rows(const References& ordinary) {
  Random random(12);
  constexpr int64_t count = 67;
  Fixture fixture = ordinary.sample(run_of(0, count)).fixture();
  fixture.origin = Origin::synthetic;
  fixture.tokens.is_padding = Matrix(DType::uint8, count, 1);
  // Scattered rows, and then a run, as at the end of a graph's batch.
  for (int64_t token = 1; token < count; ++token)
    fixture.tokens.is_padding.row<uint8_t>(token)[0] = token >= count - 18 || random.below(3) == 0 ? 1 : 0;
  Inputs trials;
  add(trials, std::move(fixture));
  return trials;
}

// Only where the logits decide, and the choice carries weight.
Inputs saturated_scores(const References& ordinary) {
  const RouterSpec spec = ordinary.fixture().spec();
  const int rivals = spec.rule.top_k + 1;
  if (spec.rule.scoring != Scoring::sigmoid || spec.has_selection_bias || spec.rule.drops_groups() || spec.hashed() ||
      !options_to_follow(spec).empty() || rivals > spec.experts)
    return {};
  // Whole numbers that bf16 holds, in rising order and in falling order, so that no rule for ties is right by luck.
  const int step = std::min(12, 230 / rivals);
  std::vector<Row> rows(2, Row(spec.experts));
  for (int i = 0; i < rivals; ++i) rows[0][i] = rows[1][rivals - 1 - i] = static_cast<float>(18 + step * i);
  return trials_of(ordinary, {{rows}});
}

Inputs rewritten_router(const References& ordinary) {
  Fixture after = ordinary.sample(run_of(0, 32)).fixture();
  Fixture before = after;
  after.provenance[rewrite_attribute] = "1";
  Router& router = before.router;
  const int64_t experts = before.spec().experts;
  router.weight = gather_rows(router.weight, run_of(1, experts, experts));
  router.replicas = gather_rows(router.replicas, run_of(1, experts, experts));
  for (Matrix* vector : {&router.bias, &router.selection_bias, &router.expert_scale, &router.image_bias}) {
    if (*vector) std::ranges::rotate(vector->bytes(), vector->bytes().begin() + size_of(vector->dtype()));
  }
  Inputs trials;
  add(trials, std::move(before));
  add(trials, std::move(after));
  return trials;
}

bool is_rewrite(const References& trial) { return trial.fixture().provenance.contains(rewrite_attribute); }

}  // namespace routerlab::probes
