#include "runtime/worker/call_plan.h"

#include <algorithm>

#include "core/support/names.h"

namespace routerlab {
namespace {

void lay_out(Signature& signature, const Resident& problem, const Case& which) {
  const TensorSpec* input = first_input(signature);
  for (TensorSpec& tensor : signature) {
    if (tensor.per_token) tensor.shape.rows = which.batch_size;
    if (&tensor != input || !tensor.strided) continue;
    if (tensor.name == first_input(problem.signature())->name)
      tensor.shape.stride = std::max(tensor.shape.stride, which.settings.row_stride);
    tensor.shape.stride += which.settings.row_gap;
  }
}

// The step's terms say why no piece takes the case, if none does.
PlannedStep choose(const std::vector<DispatchPiece>& pieces, const Resident& problem, const Case& which) {
  PlannedStep step{.terms = {.declined = "no piece of the dispatch covers this batch size"}};
  for (const auto& [choice, tier] : pieces) {
    if (which.batch_size < choice.first || which.batch_size > choice.last) continue;
    step = {tier, which.stage, (*tier)->terms(problem, which)};
    if (!step.terms.declined.empty()) break;
    lay_out(step.terms.signature, problem, which);
    step.terms.declined = (*tier)->declines(problem, step.shapes(which));
    if (step.terms.declined.empty() || !choice.passes_on) break;
  }
  return step;
}

}  // namespace

Batch PlannedStep::shapes(const Case& which) const {
  Batch batch{.step = name, .tokens = which.batch_size, .signature = &terms.signature, .pdl = which.settings.pdl};
  for (size_t i = 0; i < terms.signature.size(); ++i) {
    if (terms.signature[i].offered) batch.views.at(i) = terms.signature[i].shape;
  }
  return batch;
}

CallPlan::CallPlan(const Pipeline& pipeline, const Resident& problem, const Case& asked)
    : which(asked), second_named(pipeline.second_named) {
  Case own = asked;
  // A second tier that reads only one type decides for a first that can write any.
  if (second_named) {
    const Terms later = (*pipeline.second.front().tier)->terms(problem, own);
    own.settings.dtypes[first_input(later.signature)->name] = first_input(later.signature)->shape.dtype;
  }
  steps = {choose(pipeline.first, problem, own)};
  declined = steps.front().terms.declined;
  const StageInfo& stage = stage_of(asked.stage);
  if (!declined.empty() || !stage.pair || asked.stage != stage.name ||
      (*steps.front().tier)->info().stage == stage.name)
    return;

  for (const TensorSpec& tensor : signature()) {
    if (tensor.role == Role::output) own.settings.dtypes[tensor.name] = tensor.shape.dtype;
  }
  own.stage = stage.pair->second;
  own.settings.row_gap = 0;  // it reads what the first wrote
  const Terms& second = steps.emplace_back(choose(pipeline.second, problem, own)).terms;
  declined = second.declined;
  if (const TensorSpec* input = first_input(second.signature); declined.empty()) {
    const DType written = own.settings.dtypes.at(input->name);
    if (input->shape.dtype != written)
      declined = fmt::format("takes {} {}, not {}", name_of(input->shape.dtype), input->name, name_of(written));
  }
  if (!declined.empty()) declined = fmt::format("its {} declines: {}", own.stage, declined);
}

}  // namespace routerlab
