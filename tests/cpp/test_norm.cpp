// The norm's judge: every honest way of rounding passes, and every planted mistake fails and is named.
#include <numeric>

#include "kernels/norm/cpu_norm.h"
#include "stages/norm/probes.h"
#include "stages/norm/synthetic.h"
#include "stages/norm/trial.h"
#include "tests/cpp/catch.h"

namespace routerlab::testing {
namespace {

using norm::NormTrial;
using enum DType;

struct Kind {
  DType type = bf16, gain_type = bf16;
  int64_t hidden = 200;
  bool adds = true;
  double epsilon = 1e-6, gain_offset = 0, scale = 1;
};

std::shared_ptr<NormTrial> ordinary_trial(const Kind& kind) {
  const Matrix rows(kind.type, 0, kind.hidden);
  const Norm like{
      rows,      kind.adds ? rows : Matrix(), Matrix(kind.gain_type, 1, kind.hidden), kind.epsilon, kind.gain_offset,
      kind.scale};
  return NormTrial::of({.norm = norm::synthesize(like, 0, 32, 1)});
}

Trials every_trial(const Kind& kind) {
  Trials trials = {ordinary_trial(kind)};
  for (const probes::Probe& probe : norm::own_probes()) {
    for (const auto& trial : probe.trials(*trials.front())) trials.push_back(trial);
  }
  return trials;
}

const Norm& norm_of(const Trial& trial) { return dynamic_cast<const NormTrial&>(trial).norm(); }

// The first few are honest, in any combination.
enum Way : unsigned {
  squares_rounded_sum = 1U << 0,
  scales_rounded_sum = 1U << 1,
  rounds_each_step = 1U << 2,
  rough_root = 1U << 3,
  adds_in_pairs = 1U << 4,
  returns_fp32 = 1U << 5,
  honest_ways = 1U << 6,
};

enum class Slip {
  none,
  no_epsilon,
  epsilon_outside,
  other_epsilon,
  wrong_offset,
  no_scale,
  no_gain,
  residual_unwritten,
  before_the_add,
  bf16_sum,
  bf16_sum_in_pairs,
  bf16_root,
  fp16_sum,
  tail_unsummed,
  tail_unwritten,
  padded_mean,
  mean_subtracted,
  truncates
};

float sum_in(DType type, std::span<const float> terms, bool in_pairs) {
  if (!in_pairs || terms.size() == 1)
    return std::accumulate(terms.begin(), terms.end(), 0.0F,
                           [&](float sum, float term) { return round_to(type, sum + term); });
  return round_to(
      type, sum_in(type, terms.first(terms.size() / 2), true) + sum_in(type, terms.subspan(terms.size() / 2), true));
}

float inverse_of(const Norm& norm, std::vector<float> sums, unsigned ways, Slip slip) {
  for (float& sum : sums) sum = (ways & squares_rounded_sum) != 0 ? round_to(norm.x.dtype(), sum) : sum;
  for (float& sum : sums) sum *= sum;
  const size_t hidden = sums.size();
  if (slip == Slip::tail_unsummed) sums.resize(hidden / 64 * 64);
  const DType accumulator = slip == Slip::fp16_sum                                      ? fp16
                            : slip == Slip::bf16_sum || slip == Slip::bf16_sum_in_pairs ? bf16
                                                                                        : fp32;
  const bool in_pairs = (ways & adds_in_pairs) != 0 || slip == Slip::bf16_sum_in_pairs || slip == Slip::fp16_sum;
  const float mean = sum_in(accumulator, sums, in_pairs) /
                     static_cast<float>(slip == Slip::padded_mean ? (hidden + 127) / 128 * 128 : hidden);
  const auto epsilon = static_cast<float>(slip == Slip::no_epsilon      ? 0
                                          : slip == Slip::other_epsilon ? 1e-5
                                                                        : norm.epsilon);
  const float inverse = 1 / (slip == Slip::epsilon_outside ? std::sqrt(mean) + epsilon : std::sqrt(mean + epsilon));
  if (slip == Slip::bf16_root) return round_to(bf16, inverse);
  // x86's estimate has 12 bits, and CUDA's 22.
  return (ways & rough_root) != 0 ? inverse * (1 + (norm.x.dtype() == bf16 ? 0x1.8p-12F : 0x1p-21F)) : inverse;
}

RunReply run(const Norm& norm, unsigned ways, Slip slip = Slip::none) {
  const DType type = norm.x.dtype();
  const auto step = [&](float value) { return (ways & rounds_each_step) != 0 ? round_to(type, value) : value; };
  const DType returned = (ways & returns_fp32) != 0 ? fp32 : type;
  const Matrix x = norm.x.converted(returned), residual = norm.residual.converted(returned);
  const std::vector<float> gain = norm.gain.floats();
  const auto offset = static_cast<float>(slip == Slip::wrong_offset ? 1 - norm.gain_offset : norm.gain_offset);
  const auto scale = static_cast<float>(slip == Slip::no_scale ? 1 : norm.scale);
  const uint32_t kept_bits = slip == Slip::truncates ? 0xFFFF0000U : ~0U;
  for (int64_t token = 0; token < x.rows(); ++token) {
    std::vector<float> sums = x.floats(token);
    const std::vector<float> addends = residual ? residual.floats(token) : std::vector<float>();
    for (size_t i = 0; i < addends.size(); ++i) {
      if (slip != Slip::residual_unwritten) write_element(residual.view(), token, i, sums[i] + addends[i]);
      if (slip != Slip::before_the_add) sums[i] += addends[i];
    }
    const float mean = slip == Slip::mean_subtracted ? sum_in(fp32, sums, true) / static_cast<float>(sums.size()) : 0;
    for (float& sum : sums) sum -= mean;
    const float inverse = inverse_of(norm, sums, ways, slip);
    for (int64_t i = 0; i < (slip == Slip::tail_unwritten ? x.columns() / 64 * 64 : x.columns()); ++i) {
      const float sum = (ways & scales_rounded_sum) != 0 ? round_to(type, sums[i]) : sums[i];
      const float factor = slip == Slip::no_gain ? 1 : step(offset + step(gain[i]));
      const float value = step(step(sum * inverse) * factor) * step(scale);
      write_element(x.view(), token, i, float_from_bits(bits_of(value) & kept_bits));
    }
  }
  return {.outputs = {{{"x", x}, {"residual", residual}}, x.rows()}};
}

std::string first_failure(Trial& trial, const RunReply& reply) {
  const Judgement judgement = trial.judge(reply);
  return judgement.failures.empty() ? "" : judgement.failures.front().message;
}

const Kind gemmas_router{.adds = false, .scale = 1 / std::sqrt(2816.0)};

TEST_CASE("every honest norm passes every probe", "[norm]") {
  const Kind kinds[] = {{},
                        gemmas_router,
                        {.hidden = 1},
                        {.hidden = 7, .epsilon = 0},
                        {.gain_type = fp32, .hidden = 72, .gain_offset = 1},
                        {fp16, fp16, 72},
                        {fp16, fp32, 72, true, 1e-5, 1, 0.01},
                        {fp32, fp32, 72, true, 1e-5, 1},
                        {fp32, bf16, 72}};
  for (const Kind& kind : kinds) {
    for (int index = 0; const auto& trial : every_trial(kind)) {
      const Norm& norm = norm_of(*trial);
      INFO(describe_norm(norm) << ", H " << kind.hidden << ", trial " << index++);
      CHECK(std::ssize(trial->tokens_with_answers()) * 3 >= trial->tokens());
      for (unsigned ways = 0; ways < honest_ways; ways += 3) {
        INFO("ways " << ways);
        REQUIRE(first_failure(*trial, run(norm, ways)) == "");
      }
      const Norm after = norm;
      kernels::cpu_norm({after.x.view(), after.residual.view(), after.gain.view(), static_cast<float>(kind.epsilon),
                         static_cast<float>(kind.gain_offset), static_cast<float>(kind.scale)});
      REQUIRE(first_failure(*trial, {.outputs = {{{"x", after.x}, {"residual", after.residual}}, trial->tokens()}}) ==
              "");
    }
  }
}

TEST_CASE("a norm that adds the longest row from the left passes", "[norm]") {
  const auto trial = ordinary_trial({fp32, fp32, max_hidden})->sample(run_of(0, 2));
  CHECK(first_failure(*trial, run(norm_of(*trial), 0)) == "");
}

TEST_CASE("each mistake in a norm fails, and its first failure is named", "[norm]") {
  struct Planted {
    Slip slip;
    const char* sentence;
    Kind kind;
  };
  const Planted mistakes[] = {{Slip::no_epsilon, "leaves out epsilon"},
                              {Slip::epsilon_outside, "outside the square root"},
                              {Slip::other_epsilon, "an epsilon of 1e-05"},
                              {Slip::wrong_offset, "multiplies by 1 + g"},
                              {Slip::wrong_offset, "multiplies by g", {.gain_offset = 1}},
                              {Slip::no_scale, "leaves out the scale", gemmas_router},
                              {Slip::no_gain, "leaves out the gain"},
                              {Slip::residual_unwritten, "leaves the residual as it was"},
                              {Slip::before_the_add, "before the residual is added"},
                              {Slip::bf16_sum, "off by one factor", {.hidden = 2880}},
                              {Slip::bf16_sum, "off by one factor", gemmas_router},
                              {Slip::bf16_sum_in_pairs, "off by one factor"},
                              {Slip::bf16_root, "off by one factor"},
                              {Slip::fp16_sum, "overflows fp16", {.epsilon = 0.01}},
                              {Slip::tail_unsummed, "columns from 192 on"},
                              {Slip::tail_unsummed, "columns from 2816 on", {.hidden = 2824}},
                              {Slip::tail_unwritten, "does not write x from column 192 on"},
                              {Slip::padded_mean, "padded width of 2944", {.hidden = 2880}},
                              {Slip::mean_subtracted, "subtracts the mean"},
                              {Slip::truncates, ""}};
  for (const Planted& planted : mistakes) {
    INFO("slip " << static_cast<int>(planted.slip) << ", H " << planted.kind.hidden);
    std::optional<Diagnosis> found;
    for (const auto& trial : every_trial(planted.kind)) {
      const RunReply reply = run(norm_of(*trial), squares_rounded_sum | scales_rounded_sum, planted.slip);
      const Judgement judgement = trial->judge(reply);
      if (judgement.faults.empty()) continue;
      found = trial->diagnose(reply, judgement);
      break;
    }
    REQUIRE(found);
    CHECK_THAT(found->sentence, ContainsSubstring(planted.sentence));
    CHECK(found->kind != FaultKind::unknown);
  }
}

TEST_CASE("one wrong value of a norm is found, and is left for the engine to explain", "[norm]") {
  const auto trial = ordinary_trial({});
  const std::string name = GENERATE("x", "residual");
  RunReply reply = run(norm_of(*trial), 0);
  reply.outputs = reply.outputs.gather(run_of(0, 80, trial->tokens()));
  write_element(reply.outputs.tensors[name].view(), 69, 9, NAN);
  const Judgement judgement = trial->judge(reply);
  CHECK(judgement.faults == std::map<Check, int64_t>{{name == "x" ? "norm" : "residual", 1}});
  CHECK(judgement.faulty_rows == std::vector<int64_t>{69});
  CHECK(judgement.places == std::vector<std::string>{"column 9"});
  CHECK_THAT(judgement.failures.at(0).message, ContainsSubstring("token 5, column 9"));
  CHECK(judgement.largest.number("max_share_of_tolerance") <= 1);
  CHECK(trial->diagnose(reply, judgement).sentence == "");

  reply.outputs.tensors.erase(name);
  CHECK(first_failure(*trial, reply) == "it returned no " + name);
}

TEST_CASE("a norm's rows have no answer where a right kernel overflows", "[norm]") {
  const auto has_answer = [](const Kind& kind, float x, float residual) {
    const auto trial = ordinary_trial(kind);
    const auto row = [&](float value) {
      return Matrix::from_floats(kind.type, 1, kind.hidden, std::vector(kind.hidden, value));
    };
    return trial->with(trial->norm().on(row(x), row(residual)))->has_answer(0);
  };
  CHECK(has_answer({fp16, fp16}, 30000, 30000));
  CHECK_FALSE(has_answer({fp16, fp16}, 40000, 40000));
  CHECK(has_answer({}, 1e17F, 0));
  CHECK_FALSE(has_answer({}, 1e19F, 0));
  CHECK(has_answer({}, 0, 0));
  CHECK_FALSE(has_answer({.epsilon = 0}, 0, 0));
  CHECK_FALSE(has_answer({}, 1, NAN));
}

TEST_CASE("a synthetic norm's tokens depend only on their numbers and the seed", "[norm]") {
  const Norm whole = norm_of(*ordinary_trial({}));
  CHECK(norm::synthesize(whole, 20, 7, 1) == whole.sample(run_of(20, 7)));
  CHECK(norm::synthesize(whole, 0, 32, 2) != whole);
}

TEST_CASE("a part of a fixture has the same part of its norm", "[norm]") {
  const Norm whole = norm_of(*ordinary_trial({}));
  Fixture fixture{.tokens = {whole.x}, .norm = whole};
  CHECK(fixture.sample(run_of(30, 5, 32)).norm == whole.sample(run_of(30, 5, 32)));
  fixture.keep_first_tokens(3);
  CHECK(fixture.norm == whole.sample(run_of(0, 3)));
}

}  // namespace
}  // namespace routerlab::testing
