#include "stages/route/gradients/gradients.h"

#include <utility>

#include "core/support/names.h"
#include "core/support/progress.h"
#include "core/support/random.h"
#include "runtime/protocol/tier_name.h"
#include "stages/route/gradients/reference_gradients.h"
#include "stages/route/outputs.h"
#include "stages/route/trial.h"

namespace routerlab {
namespace {

// A batch twice: first with a loss on its weights, and then with one on its logits, so that neither hides the other.
Matrix random_upstream(int64_t batch_size, int64_t experts, int64_t top_k, int64_t slots) {
  Matrix upstream(DType::fp32, 2 * batch_size, experts + slots);
  Random random(static_cast<uint64_t>(batch_size));
  for (int64_t row = 0; row < upstream.rows(); ++row) {
    const std::span<float> all = upstream.row<float>(row);
    for (float& value : row < batch_size ? all.subspan(experts, std::min(top_k, slots)) : all.first(experts))
      value = round_to(DType::bf16, random.bell());  // exact in any type that a tier returns
  }
  return upstream;
}

// The trial's own problem, with the gradients of the outputs as a further input.
std::shared_ptr<const Problem> backward_problem(const std::shared_ptr<const Problem>& forward, const Matrix& upstream,
                                                const RouterSpec& spec, bool is_gate) {
  const auto owner = std::make_shared<const std::pair<std::shared_ptr<const Problem>, Matrix>>(forward, upstream);
  Problem problem{.settings = forward->settings, .owner = owner};
  for (size_t i = 0; i < forward->tensors.size(); ++i) {
    if (forward->tensors[i].name != "is_padding") problem.add(forward->tensors[i], *forward->values[i]);
  }
  problem.add({.name = "upstream"}, owner->second);
  problem.add_output({"input_gradient", Role::output, dense(DType::fp32, 0, is_gate ? spec.experts : spec.hidden)});
  if (!is_gate)
    problem.add_output({"parameters_gradient", Role::output, dense(DType::fp32, spec.experts, spec.hidden + 1), false});
  return std::make_shared<const Problem>(std::move(problem));
}

// Some columns of a gradient that a tier returned.
struct ReturnedGradient {
  std::string name;      // "the weight"
  const char* row_noun;  // "expert"
  DType stored;
  View values;
  int64_t first_column, end_column;
};

class GradientAudit {
 public:
  GradientAudit(Subject& subject, const Trial& trial) : subject_(subject), trial_(trial) {}

  void run() {
    const std::vector<int64_t> answered = trial_.tokens_with_answers();
    std::string skipped = answered.empty()                     ? "no token has one right answer"
                          : !subject_.wrong_on_fixture.empty() ? "its forward pass is wrong"
                          : !parse_tier_name(subject_.result.name).second.empty()
                              ? "the two of a pair have backward passes of their own: name each alone"
                              : "";
    for (const int64_t size : skipped.empty() ? subject_.sizes_near({1, 17, 129}) : std::vector<int64_t>()) {
      std::vector<int64_t> tokens = run_of(0, 2 * size, size);
      for (int64_t& token : tokens) token = answered[token % std::ssize(answered)];
      skipped = audit(*trial_.sample(tokens), size);
      if (failed_) return;
      if (skipped.empty())
        subject_.tally.ran(checks::gradients, fmt::format("its errors reach {:.2g} of their tolerance", share_));
    }
    subject_.tally.skip(checks::gradients, skipped);
  }

 private:
  // Returns why it could not be made, or nothing.
  std::string audit(Trial& trial, int64_t size) {
    show_progress(fmt::format("differentiating {} at M = {}", subject_.result.name, size));
    Case which = subject_.case_at(size);
    const TensorSpec* weights = find_tensor(subject_.signatures.at(which.stage), "weights");
    if (subject_.result.stage == "logits") which.stage = "logits";
    const RouterSpec spec = RouteTrial::references_of(trial).fixture().spec();
    const Matrix upstream = random_upstream(size, spec.experts, which.stage == "logits" ? 0 : spec.rule.top_k,
                                            weights != nullptr ? weights->shape.columns : 0);
    const auto problem = backward_problem(trial.problem(which), upstream, spec, which.stage == "gate");
    if (std::string declined = subject_.worker.on(problem).declines(which); !declined.empty()) return declined;
    try {
      RunReply reply = subject_.worker.run(which, {.count = 2});
      const Tensors returned = reply.outputs.tensors;
      if (!returned["input_gradient"]) return "it has no backward pass";
      if (reply.stage == "logits") reply.which.stage = "logits";  // the built-in gate that followed has none
      tidy_route_reply(reply, *problem);
      if (const Judgement forward = trial.judge(reply); !forward.faults.empty()) {
        fail(trial, size, "with gradients switched on, " + forward.failures.front().message);
      } else {
        judge(trial, reply, upstream, returned);
      }
    } catch (const TierError& error) {
      fail(trial, size, fmt::format("with gradients switched on: {}", error.what()));
    }
    return {};
  }

  void judge(const Trial& trial, const RunReply& reply, const Matrix& upstream, const Tensors& returned) {
    const Truth truth = RouteTrial::truth_of(trial, reply);
    const Outputs outputs = outputs_of(reply.outputs);
    const std::optional<DType> gate_type = gate_input_dtype(reply);
    const Router& router = truth.router;
    const int64_t size = reply.which.batch_size, experts = truth.logits.experts, hidden = router.weight.columns();
    const Gradient logits = logits_gradient(
        truth, outputs, upstream, gate_type.value_or(coarser(truth.tokens.hidden.dtype(), router.weight.dtype())));
    for (const int64_t launch : {0, 1}) {
      const char* loss = launch == 0 ? "weights" : "logits";
      if (!reply.outputs.tensors[loss] || (gate_type && launch == 1)) continue;
      const auto check = [&](const ReturnedGradient& got, const Gradient& right) {
        compare(trial, size, loss, got, right);
      };
      const View input = returned["input_gradient"].view().slice(launch * size, size);
      if (gate_type) {
        check({"the logits", "token", *gate_type, input, 0, experts}, logits);
        continue;
      }
      const View parameters = returned["parameters_gradient"].view().slice(launch * experts, experts);
      const Gradient right = parameters_gradient(truth, logits, launch * size, size);
      check({"the weight", "expert", router.weight.dtype(), parameters, 0, hidden}, right);
      if (router.bias) check({"the bias", "expert", router.bias.dtype(), parameters, hidden, hidden + 1}, right);
      check({"the hidden states", "token", truth.tokens.hidden.dtype(), input, 0, hidden},
            hidden_gradient(truth, logits, launch * size, size));
    }
  }

  void compare(const Trial& trial, int64_t size, const char* loss, const ReturnedGradient& got, const Gradient& right) {
    int64_t wrong = 0;
    std::string first;
    double products = 0, right_squares = 0, got_squares = 0;
    for (int64_t row = 0; row < got.values.rows; ++row) {
      for (int64_t column = got.first_column; column < got.end_column; ++column) {
        const double value = got.values.row<float>(row)[column], exact = right.exact[row * right.columns + column];
        const double drift = right.tolerance[row * right.columns + column];
        const double tolerance = drift + unit_roundoff(got.stored) * (std::fabs(exact) + drift) + ulp_at(got.stored, 0);
        products += value * exact, right_squares += exact * exact, got_squares += value * value;
        if (std::fabs(value - exact) <= tolerance) {
          raise_to(share_, std::fabs(value - exact) / tolerance);
        } else if (wrong++ == 0) {
          first = fmt::format(
              "for a loss on its {}, the gradient of {} at {} {}, column {} is {:.5g}, and FP64 gives {:.5g} "
              "(tolerance "
              "{:.2g})",
              loss, got.name, got.row_noun, row, column - got.first_column, value, exact, tolerance);
        }
      }
    }
    if (wrong == 0) return;
    const bool is_multiple = products * products > 0.9999 * right_squares * got_squares;
    fail(trial, size, first, wrong,
         got_squares == 0 ? fmt::format("No gradient reaches {} from its {}.", got.name, loss)
         : is_multiple
             ? fmt::format("The gradient of {} is {:.3g} times the right one.", got.name, products / right_squares)
             : "");
  }

  void fail(const Trial& trial, int64_t size, const std::string& message, int64_t faults = 1,
            std::string diagnosis = {}) {
    subject_.tally.fail({checks::gradients, size, -1, no_expert, message}, faults);
    if (std::exchange(failed_, true)) return;
    subject_.add_fault({.kind = FaultKind::weights,
                        .found_by = checks::gradients,
                        .diagnosis = std::move(diagnosis),
                        .where = wrong_sizes_text({{size, true}})},
                       [&] { return trial.sample(run_of(0, size))->evidence(); },
                       {{"batch-sizes", std::to_string(size)}, {"checks", checks::gradients}});
  }

  Subject& subject_;
  const Trial& trial_;
  double share_ = 0;
  bool failed_ = false;
};

}  // namespace

void audit_gradients(Subject& subject, const Trial& trial) {
  if (subject.settings.wants(checks::gradients) && !subject.settings.later_chunk) GradientAudit(subject, trial).run();
}

}  // namespace routerlab
