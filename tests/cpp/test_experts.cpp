// The experts' judge, and the shared memory that holds their weights. tests/python/stages/test_experts.py has the
// diagnoses, on kernels in torch.
#include <sys/socket.h>
#include <unistd.h>

#include <numeric>
#include <set>

#include "core/model/presets.h"
#include "core/support/random.h"
#include "core/tensor/shared_block.h"
#include "runtime/protocol/channel.h"
#include "stages/experts/probes.h"
#include "stages/experts/synthetic.h"
#include "stages/experts/trial.h"
#include "tests/cpp/catch.h"

namespace routerlab::testing::expert_tests {
namespace {

using namespace routerlab::experts;

ExpertsSpec clamped(int count, int hidden, int intermediate) {
  return with_activation({count, hidden, intermediate, ExpertDType::mxfp4}, Activation::clamped_swiglu);
}

// Its tokens have a few large channels, as real ones do.
Question random_question(const ExpertsSpec& spec, int64_t tokens, int64_t top_k, uint64_t seed) {
  Random random(seed);
  Inputs inputs{Matrix(DType::bf16, tokens, spec.hidden), Matrix(DType::int32, tokens, top_k),
                Matrix(DType::fp32, tokens, top_k)};
  for (int64_t token = 0; token < tokens; ++token) {
    for (int64_t column = 0; column < spec.hidden; ++column)
      write_element(inputs.x.view(), token, column, random.bell() * (column % 1000 == 7 ? 18.0F : 1.0F));
    const int64_t first = random.below(spec.experts);
    for (int64_t slot = 0; slot < top_k; ++slot) {
      inputs.ids.row<int32_t>(token)[slot] = static_cast<int32_t>((first + slot) % spec.experts);
      inputs.weights.row<float>(token)[slot] = (0.25F + random.uniform()) / static_cast<float>(top_k);
    }
  }
  return {std::make_shared<Bank>(synthesize(spec, seed)), {}, std::move(inputs), INT32_MAX};
}

// The first three are honest.
enum class Style {
  fused,          // rounds the activation, the routing weight and the result
  every_step,     // as torch does in bf16
  atomic_thirds,  // and adds thirds of each sum in bf16
  nibbles,
  next_scale,
  swapped,
  no_clamp,
  junk_padding,
  fp8_activation
};

class Kernel {
 public:
  Kernel(const Question& question, Style style) : question_(question), style_(style) {}

  RunReply run() const {
    const Inputs& inputs = question_.inputs;
    Matrix out(DType::bf16, inputs.tokens(), spec_.hidden);
    for (int64_t token = 0; token < inputs.tokens(); ++token) {
      std::vector<float> total(spec_.hidden);
      for (int64_t slot = 0; slot < inputs.top_k(); ++slot) {
        const int32_t id = inputs.ids.row<int32_t>(token)[slot];
        if (id == no_expert) continue;
        const std::vector<float> row =
            project(experts_.w2, id, activate(project(experts_.w13, id, inputs.x.floats(token))));
        const float weight = round_to(DType::bf16, inputs.weights.row<float>(token)[slot]);
        for (size_t i = 0; i < row.size(); ++i) total[i] = step(total[i] + step(weight * row[i]));
      }
      for (int64_t i = 0; i < spec_.hidden; ++i) write_element(out.view(), token, i, total[i]);
    }
    return {.outputs = {{{"out", out}}, out.rows()}, .which = {.batch_size = out.rows()}};
  }

 private:
  float step(float value) const { return style_ == Style::fused ? value : round_to(DType::bf16, value); }

  std::vector<float> project(const Projection& matrix, int32_t id, const std::vector<float>& x) const {
    std::vector<float> sums(matrix.rows), row(matrix.columns);
    for (int64_t n = 0; n < matrix.rows; ++n) {
      matrix.read_row(id, n, row.data());
      for (int64_t i = 0; style_ == Style::nibbles && i < matrix.columns; i += 2) std::swap(row[i], row[i + 1]);
      if (style_ == Style::next_scale) {  // of the first block alone
        const uint8_t* scales = &matrix.scales.row<uint8_t>(id)[n * matrix.columns / mxfp4_block];
        for (int i = 0; i < mxfp4_block; ++i) row[i] = std::ldexp(row[i], scales[1] - scales[0]);
      }
      const int64_t parts = style_ == Style::atomic_thirds ? 3 : 1;
      for (int64_t part = 0; part < parts; ++part) {
        const int64_t first = matrix.columns * part / parts, end = matrix.columns * (part + 1) / parts;
        float sum = std::transform_reduce(row.begin() + first, row.begin() + end, x.begin() + first, 0.0F);
        for (int i = 0; style_ == Style::junk_padding && i < 64; ++i) sum += row[i] * x[matrix.columns - 1 - i];
        sums[n] = step(sums[n] + step(sum));
      }
      if (matrix.bias) sums[n] = step(sums[n] + matrix.bias.row<float>(id)[n]);
    }
    return sums;
  }

  std::vector<float> activate(const std::vector<float>& both) const {
    std::vector<float> middle(spec_.intermediate);
    const auto limit = static_cast<float>(style_ == Style::no_clamp ? INFINITY : spec_.limit);
    for (int64_t unit = 0; unit < spec_.intermediate; ++unit) {
      float gate = both[spec_.gate_row(unit)], linear = both[spec_.linear_row(unit)];
      if (style_ == Style::swapped) std::swap(gate, linear);
      if (spec_.activation == Activation::clamped_swiglu) {
        gate = std::min(gate, limit);
        linear = step(std::clamp(linear, -limit, limit) + 1);
      }
      const float sigmoid = step(1 / (1 + std::exp(-step(static_cast<float>(spec_.alpha) * gate))));
      middle[unit] = round_to(DType::bf16, step(gate * sigmoid) * linear);
      if (style_ == Style::fp8_activation)
        middle[unit] = float_from_bits((bits_of(middle[unit]) + 0x80000) & 0xFFF00000);
    }
    return middle;
  }

  const Question& question_;
  Style style_;
  const Experts& experts_ = question_.bank->all();
  const ExpertsSpec& spec_ = experts_.spec;
};

Judgement judged(Trial& trial, Style style) {
  return trial.judge(Kernel(dynamic_cast<ExpertsTrial&>(trial).question(), style).run());
}

constexpr std::array honest_styles = {Style::fused, Style::every_step, Style::atomic_thirds};

}  // namespace

TEST_CASE("the experts' reference gives values that were worked out on paper", "[experts]") {
  Experts experts = Experts::blank(clamped(1, 32, 32));
  std::ranges::fill(experts.w13.scales.row<uint8_t>(0), 128);  // 2
  std::ranges::fill(experts.w2.scales.row<uint8_t>(0), 126);   // 1/2
  experts.w13.values.row<uint8_t>(0)[0] = 0x17;                // gate 0: 6 and 0.5
  experts.w13.values.row<uint8_t>(0)[16] = 0x0F;               // linear 0: -6 and 0
  experts.w13.bias.row<float>(0)[1] = 0.5;
  experts.w2.values.row<uint8_t>(0)[16] = 0x05;  // row 1: 3
  experts.w2.bias.row<float>(0)[1] = 10;
  std::vector<float> small(32), large(32);
  small[0] = 0.25, small[1] = -2, large[0] = 1;
  const auto rows =
      reference_rows(experts, Formula::of(experts.spec), std::array{Pair{0, small}, Pair{0, large}}, DType::bf16);
  CHECK(rows[0].exact[1] == Approx(10 + 1.5 * 1 / (1 + std::exp(-1.702)) * (-2.5 + 1)).epsilon(1e-12));
  CHECK(rows[1].exact[1] == Approx(10 + 1.5 * 7 / (1 + std::exp(-1.702 * 7)) * (-7 + 1)).epsilon(1e-12));
  CHECK(rows[0].exact[0] == 0);
}

TEST_CASE("honest expert kernels pass on 100 seeds, and every probe on some", "[experts]") {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const ExpertsSpec spec = seed % 2 == 0 ? clamped(9, 64, 96) : ExpertsSpec{9, 70, 21};
    Trials trials = {std::make_shared<ExpertsTrial>(random_question(spec, 16, 1 + seed % 8, seed))};
    for (const probes::Probe& probe : seed < 4 ? own_probes() : std::vector<probes::Probe>())
      std::ranges::copy(probe.trials(*trials.front()), std::back_inserter(trials));
    for (size_t i = 0; i < trials.size(); ++i) {
      for (const Style style : honest_styles) {
        INFO("seed " << seed << ", trial " << i << ", style " << static_cast<int>(style));
        REQUIRE(judged(*trials[i], style).faults.empty());
      }
    }
  }
}

TEST_CASE("at gpt-oss's shape one token tells honest kernels from each planted fault", "[experts]") {
  ExpertsTrial trial(random_question(clamped(4, 2880, 2880), 1, 4, 1));
  for (const Style style : honest_styles) {
    const Judgement judgement = judged(trial, style);
    CHECK(judgement.faults.empty());
    CHECK(judgement.largest.number("rms_error") > 0.002);
    CHECK(judgement.largest.number("rms_error") < 0.009);
  }
  for (const Style style : {Style::nibbles, Style::next_scale, Style::swapped, Style::no_clamp, Style::junk_padding,
                            Style::fp8_activation}) {
    INFO("style " << static_cast<int>(style));
    CHECK_FALSE(judged(trial, style).faults.empty());
  }
}

TEST_CASE("a sample of rows meets every expert and each edge of a tile", "[experts]") {
  for (uint64_t seed = 0; seed < 5; ++seed) {
    Question question = random_question(clamped(12, 32, 32), 900, 2, seed);
    question.budget = 4;
    const std::vector<int64_t> chosen = tokens_to_judge(question, 900, 900);
    CHECK(chosen.size() < 200);
    std::set<int64_t> places;
    for (int32_t expert = 0; expert < 12; ++expert) {
      std::vector<int64_t> tokens = run_of(0, 900);
      std::erase_if(tokens,
                    [&](int64_t t) { return std::ranges::count(question.inputs.ids.row<int32_t>(t), expert) == 0; });
      CHECK(std::ranges::includes(chosen, std::array{tokens.front(), tokens.back()}));
      for (int64_t place = 0; place < std::ssize(tokens); ++place) {
        if (std::ranges::binary_search(chosen, tokens[place])) places.insert(place);
      }
    }
    CHECK(std::ranges::includes(places, std::array<int64_t, 12>{7, 8, 15, 16, 31, 32, 47, 48, 63, 64, 127, 128}));
    CHECK(std::ranges::includes(chosen, std::array<int64_t, 5>{127, 128, 511, 512, 899}));

    RunReply reply = Kernel(question, Style::fused).run();
    const Judgement right = judge_outputs(question, reply.outputs, 900);
    CHECK(right.largest.number("rows_judged") == static_cast<double>(chosen.size()));
    CHECK(right.largest.number("experts_judged") == 12);
    int64_t other = 300;
    while (std::ranges::binary_search(chosen, other)) ++other;
    write_element(reply.outputs.tensors["out"].view(), other, 3, NAN);
    CHECK(judge_outputs(question, reply.outputs, 900).faulty_rows == std::vector{other});
  }
}

TEST_CASE("a rank's experts are the right ones, and a run of them is not copied", "[experts]") {
  Bank bank(synthesize(clamped(7, 32, 32), 0));
  for (const Placement placement : {Placement::contiguous, Placement::round_robin}) {
    int count = 0;
    for (int rank = 0; rank < 3; ++rank) {
      const Share share{3, rank, placement};
      const Experts own = bank.of(share);
      count += own.spec.experts;
      CHECK(own.w2.values.bytes().data() == bank.of(share).w2.values.bytes().data());
      CHECK((own.w2.values.block() == bank.all().w2.values.block()) == (placement == Placement::contiguous));
      for (int local = 0; local < own.spec.experts; ++local)
        CHECK(own.w13.bias.floats(local) == bank.all().w13.bias.floats(bank.global_id(share, local)));
    }
    CHECK(count == 7);
  }
}

TEST_CASE("a shared matrix reaches the other side as memory, which learns when it is let go", "[experts]") {
  int ends[2] = {-1, -1};
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  Matrix whole = Matrix::shared(DType::int32, 4, 1 << 20);  // far more than a socket would hold
  whole.row<int32_t>(2)[5] = 42;
  Matrix part = whole.run_of_rows(2, 2);
  const Matrix plain(DType::fp32, 1, 3);
  send_message(ends[0], 0, {&part, &plain, &whole});
  const std::vector<Matrix> got = receive_message(ends[1]).matrices;
  CHECK(got[0].row<int32_t>(0)[5] == 42);
  CHECK((got[0] == part && got[1] == plain && got[2] == whole && got[0].block() == got[2].block()));
  whole = {};
  CHECK_FALSE(got[0].block()->is_abandoned());
  part = {};
  CHECK(got[0].block()->is_abandoned());
  close(ends[0]);
  close(ends[1]);
}

TEST_CASE("every preset has its model's experts, and sizes beyond the limits are refused", "[experts]") {
  const auto of = [](const Preset& preset) {
    return experts_of_model({.model = preset.name, .spec = preset.spec}).spec;
  };
  for (const Preset& preset : presets()) {
    INFO(preset.name);
    CHECK((of(preset).intermediate == 512) == (preset.name.starts_with("granite") || preset.name == "qwen3-next"));
  }
  ExpertsSpec large = of(find_preset("gpt-oss-120b"));
  CHECK(describe_experts(large) ==
        "128 mxfp4 experts, I 2880, clamped SwiGLU (alpha 1.702, limit 7), interleaved, biases");
  large.dtype = ExpertDType::bf16;
  CHECK_NOTHROW(validate(large, "these"));
  CHECK_REFUSED(validate(of(find_preset("deepseek-v3")), "these"), "take 21.0 GiB, and the limit is 8 GiB: use MXFP4");
  CHECK_REFUSED(validate(clamped(2, 64, 48), "these"), "multiples of 32");
}

}  // namespace routerlab::testing::expert_tests
