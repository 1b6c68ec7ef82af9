#include "stages/layout/long_combine.h"

#include "core/support/error.h"
#include "core/support/random.h"
#include "stages/layout/info.h"
#include "stages/layout/judge.h"
#include "stages/layout/reference.h"
#include "verify/engine/subject.h"

namespace routerlab {
namespace {

using enum LayoutBuffer;

// So far beyond 2^31 that the rows of several experts lie there.
constexpr int64_t least_elements = (int64_t{1} << 31) / 16 * 17;
constexpr int64_t most_pairs = int64_t{1} << 22;
constexpr int64_t most_host_gib = 8;

// A long batch that repeats the ordinary tokens. The worker makes its rows by repeating a few, and returns only the
// last tokens, so the command holds nothing large. The number of rows is prime, so no offset that has wrapped round
// finds the same values.
class LongCombine : public LayoutTrial {
 public:
  explicit LongCombine(const LayoutTrial& ordinary) : LayoutTrial(std::move(*ordinary.under(ordinary.plan()))) {
    const RoutedTokens period = batch(tokens(), false);
    held_[ids] = period.ids;
    held_[weights] = period.weights;
    routed_ = std::ssize(elements<int32_t>(period.ids)) - std::ranges::count(elements<int32_t>(period.ids), no_expert);
    shape_ = {{experts()}, 0, 0, static_cast<int>(period.ids.columns()), plan().rows};
    if (routed_ == 0) return;
    // Rows so short that the batch would be too long get more padding.
    const int64_t most_periods = std::min<int64_t>(max_batch_size, most_pairs / shape_.top_k) / tokens();
    if (const int64_t width = least_elements / (most_periods * routed_) + 1; width > shape_.rows.padded)
      shape_.rows.padded = static_cast<int>((width / 256 + 1) * 256);
    shape_.tokens = (least_elements / (routed_ * shape_.rows.padded) + 1) * tokens();
  }

  probes::Attempts attempts(const Subject& subject) {
    if (routed_ == 0 || !subject.signatures.contains("combine")) return {};
    on_gpu_ = subject.on_gpu();
    probes::Attempts one(1);
    one.front().which = subject.case_at(shape_.tokens, {"combine"});
    one.front().launches.first_row = shape_.tokens - tokens();
    one.front().how = "in combine, with expert rows past 2^31 elements";
    return one;
  }

  std::shared_ptr<const Problem> problem(const Case& /*which*/) override {
    const auto gib_of = [&](LayoutBuffer buffer) {
      return static_cast<double>(shape_.of(buffer).rows * shape_.of(buffer).row_bytes()) / (1 << 30);
    };
    if (const double gib = gib_of(expert_rows) + gib_of(combined); !on_gpu_ && gib > most_host_gib) {
      throw machine_unable("its combine would need {:.1f} GiB of host memory, and the limit is {}: use a GPU, or {}",
                           gib, most_host_gib, "16-bit rows and k of 2 or more");
    }
    if (!problem_) problem_ = make_problem();
    return problem_;
  }

  Judgement judge(const RunReply& reply) override {
    LayoutMatrices last = held_;
    last[hidden] = Matrix(shape_.rows.dtype, 0, shape_.rows.hidden);
    last[scatter] = wrapped_rows(places_, places_.rows() - tokens() * shape_.top_k, tokens() * shape_.top_k);
    for (int32_t& place : elements<int32_t>(last[scatter])) place %= ordinary_tokens;
    const Matrix& got = reply.outputs.tensors["combined"];
    std::string fault = sum_errors(last, got, shape_.tokens - tokens()).fault;
    Judgement judgement;
    if (!fault.empty()) judgement.add_fault(checks::round_trip, -1, no_expert, [&] { return fault; });
    return judgement;
  }

 private:
  std::shared_ptr<const Problem> make_problem() {
    places_ = reference_layout(shape_, wrapped_rows(held_[ids], 0, shape_.tokens),
                               wrapped_rows(held_[weights], 0, shape_.tokens))[scatter];
    Matrix& rows = held_[expert_rows] = Matrix(shape_.rows.dtype, ordinary_tokens, shape_.rows.padded);
    std::ranges::fill(rows.bytes(), std::byte{0xFF});
    Random random(0);
    for (int64_t row = 0; row < rows.rows(); ++row) {
      for (int column = 0; column < shape_.rows.hidden; ++column)
        write_element(rows.view(), row, column, random.bell());
    }
    auto held = std::make_shared<LayoutMatrices>(held_);
    (*held)[scatter] = places_;
    auto problem = std::make_shared<Problem>(problem_of(LayoutStep::combine, shape_, held));
    for (TensorSpec& spec : problem->tensors) {
      if (spec.name == "expert_rows") spec.shape = shape_.of(expert_rows);
      spec.per_token = spec.name != "expert_rows" && spec.name != "scatter";
    }
    return problem;
  }

  LayoutShape shape_;
  int64_t routed_ = 0;  // pairs of one period
  bool on_gpu_ = false;
  LayoutMatrices held_;  // of one period
  Matrix places_;        // of every pair
  std::shared_ptr<const Problem> problem_;
};

}  // namespace

void add_long_combine(probes::Probe& large_offsets) {
  static const auto engines_own = large_offsets.attempts;
  large_offsets.attempts = [](const Subject& subject, Trial& trial) {
    auto* const long_combine = dynamic_cast<LongCombine*>(&trial);
    return long_combine != nullptr ? long_combine->attempts(subject) : engines_own(subject, trial);
  };
  large_offsets.trials = [](const Trial& ordinary) {
    const LayoutTrial& trial = LayoutTrial::of(ordinary);
    return Trials{trial.under(trial.plan()), std::make_shared<LongCombine>(trial)};
  };
}

}  // namespace routerlab
