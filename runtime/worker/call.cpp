#include "runtime/worker/call.h"

#include "core/support/names.h"

namespace routerlab {
namespace {

View dense(DType dtype, int64_t rows, int64_t columns) { return {nullptr, dtype, rows, columns, columns}; }

Batch shapes_for(Stage stage, const Contract& contract, DType logits_dtype, const RouterSpec& spec, const Case& which) {
  Batch batch{.tokens = which.batch_size, .pdl = which.settings.pdl};
  if (stage != Stage::gate) {
    batch.hidden = dense(spec.input_dtype, batch.tokens, spec.hidden);
    batch.hidden.stride = std::max<int64_t>(spec.hidden, which.settings.row_stride);
  }
  if (contract.writes_logits)
    batch.logits = dense(contract.logits_dtype.value_or(logits_dtype), batch.tokens, spec.experts);
  if (stage != Stage::logits) {
    const int slots = spec.rule.top_k + contract.declaration.shared_slots;
    batch.ids = dense(DType::int32, batch.tokens, slots);
    batch.weights = dense(DType::fp32, batch.tokens, slots);
  }
  return batch;
}

// Returns why no piece takes the case.
std::string choose(const std::vector<DispatchPiece>& pieces, DType logits_dtype, const ResidentFixture& fixture,
                   const Case& which, CallPlan::Step& step) {
  std::string declined = "no piece of the dispatch covers this batch size";
  for (const auto& [choice, tier] : pieces) {
    if (which.batch_size < choice.first || which.batch_size > choice.last) continue;
    const Stage stage = (*tier)->info().stage.value_or(Stage::route);
    if (stage != Stage::gate && fixture.spec().hidden == 0) return "the fixture has logits, and no hidden states";
    step = {tier, (*tier)->contract(fixture.spec()), {}};
    step.shapes = shapes_for(stage, step.contract, logits_dtype, fixture.spec(), which);
    (stage == Stage::gate ? step.shapes.logits : step.shapes.hidden).stride += which.settings.row_gap;
    declined = (*tier)->declines(fixture.router(), step.shapes);
    if (declined.empty() || !choice.passes_on) break;
  }
  return declined;
}

GuardedBuffer workspace_for(const CallPlan::Step& step, const ResidentFixture& fixture) {
  const size_t bytes = step.tier != nullptr ? (*step.tier)->workspace_bytes(fixture.router(), step.shapes.tokens) : 0;
  if (bytes == 0) return {};
  constexpr int64_t row = 16;
  GuardedBuffer workspace(fixture.device(), dense(DType::uint8, static_cast<int64_t>((bytes - 1) / row + 1), row));
  fill(fixture.device(), workspace.view(), 0);
  return workspace;
}

// A tier may hand back memory of its own, and nothing reads that before its shape is known to be right.
void require_shape(const View& returned, const View& expected, const char* name) {
  if (!returned) return;
  if (returned.rows != expected.rows || returned.columns != expected.columns ||
      (returned.rows > 1 && returned.stride < returned.columns) ||
      is_float(returned.dtype) != is_float(expected.dtype)) {
    throw TierCrash(fmt::format("it returned {} as {} [{}, {}] with row stride {}: they must be {} [{}, {}]", name,
                                name_of(returned.dtype), returned.rows, returned.columns, returned.stride,
                                is_float(expected.dtype) ? "floats" : "integers", expected.rows, expected.columns));
  }
}

// Returns whether any output lies in the tier's own memory.
bool launch_step(OpenTier& tier, const ResidentFixture& fixture, int copy, Batch& batch) {
  const Batch given = batch;
  tier->launch(tier.state(fixture, copy), fixture.router(copy), batch);
  if (batch.tokens == 0) batch = given;
  require_shape(batch.logits, dense(DType::fp32, batch.tokens, fixture.spec().experts), "logits");
  require_shape(batch.ids, given.ids, "ids");
  require_shape(batch.weights, given.weights, "weights");
  const auto moved = [](const View& now, const View& before) { return now && now.data != before.data; };
  return moved(batch.logits, given.logits) || moved(batch.ids, given.ids) || moved(batch.weights, given.weights);
}

Declaration of_pair(const Declaration& logits, Declaration gate) {
  gate.rounds_before_bias = logits.rounds_before_bias;
  if (logits.logits_precision) {
    gate.logits_precision = coarser(*logits.logits_precision, gate.logits_precision.value_or(DType::fp32));
  }
  // A gate is judged alike alone and in a pair, whatever the type of the logits.
  gate.scores_precision = gate.scores_precision.value_or(DType::fp32);
  gate.weights_precision = gate.weights_precision.value_or(DType::fp32);
  return gate;
}

}  // namespace

CallPlan::CallPlan(const Pipeline& pipeline, const ResidentFixture& fixture, const Case& which)
    : gate_named(pipeline.gate_named), input_offset(which.settings.input_offset) {
  // A gate that reads only one type decides for a logits tier that can write any.
  DType logits_dtype = which.settings.logits_dtype;
  if (gate_named)
    logits_dtype = (*pipeline.gate.front().tier)->contract(fixture.spec()).logits_dtype.value_or(logits_dtype);
  declined = choose(pipeline.first, logits_dtype, fixture, which, first);
  if (!declined.empty() || which.stage != Stage::route || (*first.tier)->info().stage == Stage::route) return;

  const DType written = first.shapes.logits.dtype;
  Case gate_case = which;
  gate_case.settings.row_gap = 0;  // it reads the first step's logits
  declined = choose(pipeline.gate, written, fixture, gate_case, gate);
  if (declined.empty() && gate.shapes.logits.dtype != written) {
    declined = fmt::format("takes {} logits, not {}", name_of(gate.shapes.logits.dtype), name_of(written));
  }
  if (!declined.empty()) declined = "its gate declines: " + declined;
}

Call::Call(const CallPlan& plan, ResidentFixture& fixture, bool input_in_host_memory)
    : plan_(plan), fixture_(fixture), is_gate_(plan.first.shapes.hidden.columns == 0) {
  if (!plan.declined.empty()) throw TierCrash("it now declines a case that it took before: " + plan.declined);
  const Device device = fixture.device();
  const Batch& shapes = plan.first.shapes;
  const View& input = is_gate_ ? shapes.logits : shapes.hidden;
  input_ = PoisonedBuffer(device, input, plan.input_offset, input_in_host_memory);
  if (fixture.token_ids()) token_ids_ = Buffer(device, DType::int32, shapes.tokens, 1);
  if (fixture.is_padding()) is_padding_ = Buffer(device, DType::uint8, shapes.tokens, 1);
  if (!is_gate_) logits_ = GuardedBuffer(device, shapes.logits);
  ids_ = GuardedBuffer(device, shapes.ids);
  weights_ = GuardedBuffer(device, shapes.weights);
  workspace_ = workspace_for(plan.first, fixture);
  gate_ids_ = GuardedBuffer(device, plan.gate.shapes.ids);
  gate_weights_ = GuardedBuffer(device, plan.gate.shapes.weights);
  gate_workspace_ = workspace_for(plan.gate, fixture);
  load_tokens(0);
}

void Call::load_tokens(int64_t first, std::span<const int64_t> order, const View& staging) {
  const View& source = is_gate_ ? fixture_.logits(input().dtype) : fixture_.hidden();
  const auto token_of = [&](int64_t row) {
    return order.empty() ? (first + row) % fixture_.token_count() : order[(first + row) % std::ssize(order)];
  };
  for (int64_t row = 0; row < input().rows;) {
    const int64_t token = token_of(row);
    int64_t count = 1;
    while (row + count < input().rows && token_of(row + count) == token + count) ++count;
    for (const auto& [to, from] :
         {std::pair(staging ? staging : input(), source), std::pair(token_ids_.view(), fixture_.token_ids()),
          std::pair(is_padding_.view(), fixture_.is_padding())}) {
      if (to) copy(fixture_.device(), to.slice(row, count), from.slice(token, count));
    }
    row += count;
  }
}

std::array<Matrix, 3> Call::download_inputs() const {
  const Device device = fixture_.device();
  return {download(device, input()), download(device, token_ids_.view()), download(device, is_padding_.view())};
}

void Call::prefill_outputs() {
  for (const GuardedBuffer* floats : {&logits_, &weights_, &gate_weights_})
    fill(fixture_.device(), floats->view(), nan_byte);
  for (const GuardedBuffer* ids : {&ids_, &gate_ids_}) fill(fixture_.device(), ids->view(), unwritten_id_byte);
}

Batch Call::batch_for(const CallPlan::Step& step, const GuardedBuffer& ids, const GuardedBuffer& weights,
                      const GuardedBuffer& workspace) const {
  Batch batch = step.shapes;
  batch.ids = ids.view();
  batch.weights = weights.view();
  batch.inputs.token_ids = token_ids_.view().row<int32_t>(0);
  if (step.contract.declaration.takes_padding) batch.inputs.is_padding = is_padding_.view().row<uint8_t>(0);
  batch.workspace = workspace.view().data;
  batch.stream = stream_of(fixture_.device());
  return batch;
}

Launched Call::launch(int copy, bool verifying, std::optional<int64_t> tokens) {
  const auto run = [&](const CallPlan::Step& step, Batch& batch) {
    batch.verifying = verifying;
    batch.poisoned = poisoned;
    batch.tokens = tokens.value_or(batch.tokens);
    for (View* view : {&batch.hidden, &batch.logits, &batch.ids, &batch.weights}) view->rows = batch.tokens;
    if (place) place(batch);
    return launch_step(*step.tier, fixture_, copy, batch);
  };
  Batch batch = batch_for(plan_.first, ids_, weights_, workspace_);
  (is_gate_ ? batch.logits : batch.hidden) = input();
  if (!is_gate_) batch.logits = logits_.view();
  const bool used_own_memory = run(plan_.first, batch);
  Launched launched{is_gate_ ? View{} : batch.logits,
                    batch.ids,
                    batch.weights,
                    is_gate_    ? Stage::gate
                    : batch.ids ? Stage::route
                                : Stage::logits,
                    plan_.first.contract.declaration,
                    used_own_memory};

  const bool must_route = is_gate_ || (*plan_.first.tier)->info().stage == Stage::route;
  if (static_cast<bool>(batch.ids) != static_cast<bool>(batch.weights) ||
      (!batch.ids && (must_route || !batch.logits))) {
    throw TierCrash(must_route ? "it did not return both weights and ids"
                               : "it returned neither logits nor weights and ids");
  }
  if (plan_.gate.tier == nullptr || (batch.ids && !plan_.gate_named)) return launched;
  if (!batch.logits) throw TierCrash("it returned no logits for the gate after it");
  if (plan_.gate.contract.logits_dtype.value_or(batch.logits.dtype) != batch.logits.dtype) {
    throw TierCrash(
        fmt::format("it returned {} logits, which the gate after it does not take", name_of(batch.logits.dtype)));
  }

  Batch gate = batch_for(plan_.gate, gate_ids_, gate_weights_, gate_workspace_);
  gate.logits = batch.logits;
  launched.used_own_memory |= run(plan_.gate, gate);
  if (!gate.ids || !gate.weights) throw TierCrash("its gate did not return both weights and ids");
  launched.ids = gate.ids;
  launched.weights = gate.weights;
  launched.stage = plan_.gate_named ? Stage::route : Stage::logits;
  launched.declaration = of_pair(launched.declaration, plan_.gate.contract.declaration);
  return launched;
}

std::vector<std::string> Call::overruns() const {
  std::vector<std::string> found;
  logits_.find_overruns("logits", found);
  for (const GuardedBuffer* ids : {&ids_, &gate_ids_}) ids->find_overruns("ids", found);
  for (const GuardedBuffer* weights : {&weights_, &gate_weights_}) weights->find_overruns("weights", found);
  for (const GuardedBuffer* workspace : {&workspace_, &gate_workspace_}) workspace->find_overruns("workspace", found);
  return found;
}

}  // namespace routerlab
