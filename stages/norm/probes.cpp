#include "stages/norm/probes.h"

#include <algorithm>

#include "core/support/random.h"
#include "stages/norm/trial.h"

namespace routerlab::norm {
namespace {

constexpr int64_t few_tokens = 67;  // a prime, as ordinary_tokens is

const NormTrial& own(const Trial& trial) { return dynamic_cast<const NormTrial&>(trial); }

struct Terms {
  float x = 0, residual = 0;
};

// `draw` is given a token and a column. A norm without a residual gets the sum as x.
template <class Draw>
Norm with_rows(const Trial& ordinary, int64_t tokens, Draw draw) {
  const Norm& like = own(ordinary).norm();
  const Matrix blank(like.x.dtype(), tokens, like.x.columns());
  Norm norm = like.on(blank, like.residual ? blank : Matrix());
  for (int64_t token = 0; token < tokens; ++token) {
    for (int64_t column = 0; column < blank.columns(); ++column) {
      const Terms terms = draw(token, column);
      write_element(norm.x.view(), token, column, like.residual ? terms.x : terms.x + terms.residual);
      if (like.residual) write_element(norm.residual.view(), token, column, terms.residual);
    }
  }
  return norm;
}

// `draw` gives gain_offset + gain.
template <class Draw>
Norm with_gain(Norm norm, Draw draw) {
  for (int64_t column = 0; column < norm.gain.columns(); ++column)
    write_element(norm.gain.view(), 0, column, draw() - static_cast<float>(norm.gain_offset));
  return norm;
}

Norm first_few(const Trial& ordinary) { return own(ordinary).norm().sample(run_of(0, few_tokens, ordinary.tokens())); }

Trials trial_of(const Trial& ordinary, Norm norm) { return {own(ordinary).with(std::move(norm))}; }

// Each row has a size of its own: `size` times a power of two, from `lowest` to `highest`.
Trials rows_of_sizes(const Trial& ordinary, float size, int lowest, int highest) {
  Random random(1);
  return trial_of(ordinary, with_rows(ordinary, few_tokens, [&](int64_t token, int64_t /*column*/) {
                    const float spread = std::ldexp(size, lowest + static_cast<int>(token % (highest - lowest + 1)));
                    return Terms{spread * random.bell(), spread * random.bell()};
                  }));
}

// Every column is among the few large ones of some row, and the last ones each have a row to themselves.
Trials every_column(const Trial& ordinary) {
  const int64_t hidden = own(ordinary).norm().x.columns();
  const int64_t tokens = std::min(hidden, ordinary_tokens);
  Random random(2);
  return trial_of(ordinary, with_rows(ordinary, tokens, [&](int64_t token, int64_t column) {
                    const float large = (hidden - 1 - column) % tokens == token ? 2 + random.uniform() : 0;
                    return Terms{large + random.bell() / 64, large};
                  }));
}

Trials odd_gains(const Trial& ordinary) {
  Random random(3);
  return trial_of(ordinary, with_gain(first_few(ordinary), [&] {
                    return random.below(8) == 0 ? 0 : std::ldexp(random.bell(), static_cast<int>(random.below(11)) - 6);
                  }));
}

// Sums that need no rounding and gains that are powers of two leave one rounding, wherever a kernel makes it. So the
// bound is half a ULP, and a coarse root mean square cannot hide in it.
Trials one_rounding(const Trial& ordinary) {
  const DType type = own(ordinary).norm().x.dtype();
  Random random(4);
  Norm norm = with_rows(ordinary, few_tokens, [&](int64_t token, int64_t /*column*/) {
    const float sum = round_to(type, random.bell() * (1 + static_cast<float>(token) / few_tokens));
    return Terms{2 * sum, -sum};
  });
  return trial_of(ordinary, with_gain(std::move(norm), [&] {
                    return std::array{0.5F, 1.0F, 2.0F, -1.0F}[random.below(4)];
                  }));
}

Trials cancelling_terms(const Trial& ordinary) {
  if (!own(ordinary).norm().residual) return {};
  Random random(5);
  return trial_of(ordinary, with_rows(ordinary, few_tokens, [&](int64_t /*token*/, int64_t /*column*/) {
                    const float large = 16 * random.bell();
                    return Terms{large, random.bell() / 4 - large};
                  }));
}

Trials small_rows(const Trial& ordinary) {
  const double epsilon = own(ordinary).norm().epsilon;
  return rows_of_sizes(ordinary, static_cast<float>(std::sqrt(epsilon > 0 ? epsilon : 1e-6)), -5, 4);
}

// As the padding of a graph's batch has. Some are zeros only once they are added.
Trials zero_rows(const Trial& ordinary) {
  Random random(6);
  return trial_of(ordinary, with_rows(ordinary, few_tokens, [&](int64_t token, int64_t /*column*/) {
                    const float value = token % 3 == 1 ? 0 : random.bell();
                    return Terms{value, token % 3 == 0 ? random.bell() : -value};
                  }));
}

// Real residual streams reach hundreds of thousands. In fp16 these stop where the sum would overflow.
Trials large_rows(const Trial& ordinary) {
  return rows_of_sizes(ordinary, 1, 4, own(ordinary).norm().x.dtype() == DType::fp16 ? 13 : 20);
}

// Each value fills one row of x, and is its first element in a second row and the last of the residual in a third.
Trials non_finite_rows(const Trial& ordinary) {
  Norm norm = first_few(ordinary);
  const View x = norm.x.view();
  int64_t token = 1;
  for (const float value : {NAN, INFINITY, -INFINITY}) {
    for (int64_t column = 0; column < x.columns; ++column) write_element(x, token, column, value);
    write_element(x, token + 3, 0, value);
    write_element(norm.residual ? norm.residual.view() : x, token + 6, x.columns - 1, value);
    token += 10;
  }
  return trial_of(ordinary, std::move(norm));
}

class OwnGain : public probes::Examiner {
 public:
  explicit OwnGain(Matrix gain) : gain_(std::move(gain)) {}

  // As a closure over a model's own module does. Under a gain of all ones, that cannot be told from ignoring it.
  std::string rules_out(Trial& trial, const RunReply& reply) override {
    const auto [least, most] = std::ranges::minmax(gain_.floats());
    Norm norm = own(trial).norm();
    if (norm.gain == gain_ || least == most) return {};
    norm.gain = gain_;
    const bool is_right = own(trial).with(std::move(norm))->judge(reply).faults.empty();
    return is_right ? "it uses a gain of its own, and not the one that it is given" : "";
  }

 private:
  Matrix gain_;
};

}  // namespace

std::vector<probes::Probe> own_probes() {
  using enum FaultKind;
  return {{"small-rows", extremes, small_rows},
          {"zero-rows", extremes, zero_rows},
          {"large-rows", extremes, large_rows},
          {"every-column", shapes, every_column},
          {"gains", unknown, odd_gains},
          {"one-rounding", precision, one_rounding},
          {"cancellation", precision, cancelling_terms},
          {.name = "non-finite", .kind = extremes, .trials = non_finite_rows, .spoils_rows = true}};
}

std::unique_ptr<probes::Examiner> examiner_for(const Trial& ordinary) {
  return std::make_unique<OwnGain>(own(ordinary).norm().gain);
}

}  // namespace routerlab::norm
