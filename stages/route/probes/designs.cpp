#include "stages/route/probes/designs.h"

#include <algorithm>

namespace routerlab::probes {
namespace {

constexpr int64_t most_parts = 64;

// Below 256 that is 20 bits, which fp32 and a tensor core both hold, and no fp16 is subnormal.
float on_grid(float value) { return std::nearbyint(value * 0x1p12F) * 0x1p-12F; }

// The power of two that nearly undoes the logit scale, so that y is as designed. Its limits keep fp16 exact.
float logit_unit(const RoutingRule& rule) {
  return std::ldexp(1.0F, std::clamp(static_cast<int>(std::lround(-std::log2(rule.logit_scale))), -2, 7));
}

void set_row(Matrix& matrix, const Row& values, float unit = 1) {
  for (size_t i = 0; matrix && i < values.size(); ++i)
    write_element(matrix.view(), 0, static_cast<int64_t>(i), unit * on_grid(values[i]));
}

// Just outside the range of image tokens and just inside it, at each end.
int32_t edge_token_id(const Router& router, int64_t token) {
  const int64_t first = router.rule.image_token_first, last = router.rule.image_token_last;
  const int64_t largest = router.hash_table ? router.hash_table.rows() - 1 : INT32_MAX;
  return static_cast<int32_t>(std::clamp<int64_t>(std::array{last + 1, first, first - 1, last}[token % 4], 0, largest));
}

// Token t is 1 in two columns of its own, far apart, where the weights hold the high and low bits of its logits.
Fixture realise_part(const Fixture& like, const Design& design, int64_t first, int64_t count) {
  Fixture part = blank_like(like, count, first);
  const float unit = logit_unit(like.router.rule);
  set_row(part.router.bias, design.bias, unit);
  set_row(part.router.image_bias, {design.selection_bias.rbegin(), design.selection_bias.rend()});
  set_row(part.router.selection_bias, design.selection_bias);
  const View weight = part.router.weight.view();
  const View hidden = part.tokens.hidden.view();
  for (int64_t token = 0; token < count; ++token) {
    const Row& logits = design.logits[first + token];
    const int64_t near = token * (hidden.columns / 2) / count;
    const int64_t far = hidden.columns - 1 - near;
    for (int expert = 0; expert < std::ssize(logits); ++expert) {
      if (!part.tokens.hidden) {
        write_element(part.tokens.logits.view(), token, expert, unit * logits[expert]);
        continue;
      }
      const float logit =
          unit * (weight.dtype == DType::fp32 && design.every_bit ? logits[expert] : on_grid(logits[expert]));
      write_element(weight, expert, far, logit - round_to(weight.dtype, logit));
      write_element(weight, expert, near, logit);
    }
    if (!part.tokens.hidden) continue;
    for (const int64_t column : {near, far}) write_element(hidden, token, column, 1);
  }
  return part;
}

}  // namespace

Fixture blank_like(const Fixture& like, int64_t count, int64_t first) {
  const auto zeros = [](const Matrix& model, int64_t rows) {
    return model ? Matrix(model.dtype(), rows, model.columns()) : Matrix();
  };
  const Router& router = like.router;
  const Tokens& tokens = like.tokens;
  Fixture blank{
      "probe",
      Origin::synthetic,
      {{exact_sums_attribute, "1"}},
      {router.rule, zeros(router.weight, router.weight.rows()), zeros(router.bias, 1), zeros(router.selection_bias, 1),
       router.expert_scale, router.hash_table, zeros(router.image_bias, 1), router.replicas},
      {zeros(tokens.hidden, count), tokens.hidden ? Matrix() : zeros(tokens.logits, count),
       zeros(tokens.token_ids, count), zeros(tokens.is_padding, count), zeros(tokens.given_ids, count)}};
  const int64_t experts = like.spec().experts;
  for (int64_t token = 0; token < count; ++token) {
    if (router.image_bias) {
      blank.tokens.token_ids.row<int32_t>(token)[0] = edge_token_id(router, first + token);
    } else if (router.hash_table) {
      const int64_t word = token * (router.hash_table.rows() - 1) / std::max<int64_t>(count - 1, 1);
      blank.tokens.token_ids.row<int32_t>(token)[0] = static_cast<int32_t>(word);
    }
    for (int64_t slot = 0; slot < tokens.given_ids.columns(); ++slot)
      blank.tokens.given_ids.row<int32_t>(token)[slot] =
          static_cast<int32_t>((first + token + experts - slot) % experts);
  }
  return blank;
}

std::vector<Fixture> realise(const Fixture& like, const Design& design) {
  const int64_t all = std::ssize(design.logits);
  const int64_t room = like.tokens.hidden ? std::max<int64_t>(like.tokens.hidden.columns() / 2, 1) : all;
  std::vector<Fixture> parts;
  for (int64_t first = 0; first < std::min(all, room * most_parts); first += room)
    parts.push_back(realise_part(like, design, first, std::min(room, all - first)));
  return parts;
}

Row uniform_row(Random& random, int count, float low, float high) {
  Row row(count);
  for (float& value : row) value = low + (high - low) * random.uniform();
  return row;
}

Row shuffled_steps(Random& random, int count, float first, float step) {
  Row row(count);
  for (int i = 0; i < count; ++i) {
    row[i] = first + step * static_cast<float>(i);
    std::swap(row[i], row[random.below(i + 1)]);
  }
  return row;
}

}  // namespace routerlab::probes
