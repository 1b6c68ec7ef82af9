#include "runtime/worker/call.h"

#include <algorithm>

#include "core/support/names.h"

namespace routerlab {
namespace {

GuardedBuffer workspace_of(Device device, size_t bytes) {
  if (bytes == 0) return {};
  constexpr int64_t row = 16;
  GuardedBuffer workspace(device, dense(DType::uint8, static_cast<int64_t>((bytes - 1) / row + 1), row), Role::output);
  fill(device, workspace.view(), 0);
  return workspace;
}

// A tier may hand back memory of its own, and nothing reads that before its shape is known to be right.
void require_shape(const View& returned, const TensorSpec& spec, int64_t tokens, bool is_own_memory) {
  const View& expected = spec.shape;
  const bool is_free = spec.any_length && returned.rows >= 0 && (is_own_memory || returned.rows <= expected.rows);
  const int64_t rows = spec.per_token ? tokens : is_free ? returned.rows : expected.rows;
  if (spec.is_vector && returned.rows != rows)
    throw TierCrash(fmt::format("it returned {} of shape [{}], not [{}]", spec.name, returned.rows, rows));
  if (returned.rows != rows || returned.columns != expected.columns ||
      (returned.rows > 1 && returned.stride < returned.columns) ||
      is_float(returned.dtype) != is_float(expected.dtype)) {
    throw TierCrash(fmt::format("it returned {} as {} [{}, {}] with row stride {}: they must be {} [{}, {}]", spec.name,
                                name_of(returned.dtype), returned.rows, returned.columns, returned.stride,
                                is_float(expected.dtype) ? "floats" : "integers", rows, expected.columns));
  }
}

auto named(const std::string& name) {
  return [&name](const std::pair<const TensorSpec*, View>& result) { return result.first->name == name; };
}

}  // namespace

Call::Call(CallPlan plan, Resident& problem, bool input_in_host_memory) : plan_(std::move(plan)), problem_(problem) {
  if (!plan_.declined.empty()) throw TierCrash("it now declines a case that it took before: " + plan_.declined);
  const Device device = problem.device();
  for (const PlannedStep& planned : plan_.steps) {
    const bool is_first = steps_.empty();
    const Signature& signature = planned.terms.signature;
    Step& step = steps_.emplace_back(Step{planned.shapes(plan_.which)});
    step.workspace = workspace_of(device, (*planned.tier)->workspace_bytes(problem, step.batch));
    step.batch.workspace = step.workspace.view().data;
    for (size_t i = 0; i < signature.size(); ++i) {
      const TensorSpec& spec = signature[i];
      const bool leads = &spec == first_input(signature);
      GuardedBuffer& buffer = step.buffers.emplace_back();
      if (is_constant(spec.role) || !spec.offered || (leads && !is_first)) continue;
      buffer =
          GuardedBuffer(device, spec.shape, spec.role, leads && spec.strided ? plan_.which.settings.input_offset : 0,
                        leads && input_in_host_memory);
      step.batch.views[i] = buffer.view();
    }
  }
  load_tokens(0);
}

void Call::for_each_buffer(const std::function<void(const TensorSpec&, const GuardedBuffer&)>& visit) const {
  for (const Step& step : steps_) {
    for (size_t i = 0; i < step.buffers.size(); ++i) {
      if (step.buffers[i].view()) visit((*step.batch.signature)[i], step.buffers[i]);
    }
  }
}

void Call::load_tokens(int64_t first, std::span<const int64_t> order, const View& staging) {
  for_each_buffer([&](const TensorSpec& spec, const GuardedBuffer& buffer) {
    if (!is_fed(spec.role)) return;
    const View& to = staging && buffer.view().data == input().data ? staging : buffer.view();
    const View& from = problem_.input(spec.name, to.dtype);
    if (!spec.per_token) {
      // Fewer rows than its shape has are repeated.
      for (int64_t row = 0; row < to.rows && from.rows > 0; row += from.rows) {
        const int64_t count = std::min(from.rows, to.rows - row);
        copy(problem_.device(), to.slice(row, count), from.slice(0, count));
      }
      return;
    }
    const auto token_of = [&](int64_t row) {
      return order.empty() ? (first + row) % from.rows : order[(first + row) % std::ssize(order)];
    };
    for (int64_t row = 0; row < to.rows;) {
      const int64_t token = token_of(row);
      int64_t count = 1;
      while (row + count < to.rows && token_of(row + count) == token + count) ++count;
      copy(problem_.device(), to.slice(row, count), from.slice(token, count));
      row += count;
    }
  });
}

std::vector<std::pair<std::string, Matrix>> Call::download_inputs() const {
  std::vector<std::pair<std::string, Matrix>> inputs;
  for_each_buffer([&](const TensorSpec& spec, const GuardedBuffer& buffer) {
    if (spec.role == Role::input) inputs.emplace_back(spec.phrase(), download(problem_.device(), buffer.view()));
  });
  return inputs;
}

void Call::prefill_outputs() {
  for_each_buffer([&](const TensorSpec& spec, const GuardedBuffer& buffer) {
    if (spec.role == Role::output)
      fill(problem_.device(), buffer.view(), is_float(spec.shape.dtype) ? nan_byte : unwritten_byte);
  });
}

void Call::pass_results_on(Batch& batch) const {
  const TensorSpec& input = *first_input(*batch.signature);
  const auto result = std::ranges::find_if(launched_.results, named(input.name));
  if (result == launched_.results.end())
    throw TierCrash(fmt::format("it returned no {} for the {} after it", input.name, batch.step));
  // A tier may return another type than it was offered.
  if (const DType dtype = result->second.dtype; dtype != input.shape.dtype) {
    Case retyped = plan_.which;
    retyped.settings.dtypes[input.name] = dtype;
    const Terms terms = (*plan_.steps.back().tier)->terms(problem_, retyped);
    if (first_input(terms.signature)->shape.dtype != dtype) {
      throw TierCrash(fmt::format("it returned {} {}, which the {} after it does not take", name_of(dtype), input.name,
                                  batch.step));
    }
  }
  *batch.find(input.name) = result->second;
}

void Call::launch_step(size_t index, int copy, Batch& batch) {
  const Signature& signature = *batch.signature;
  for (size_t i = 0; i < signature.size(); ++i) {
    if (signature[i].per_token) batch.views[i].rows = batch.tokens;
    if (is_constant(signature[i].role)) batch.views[i] = problem_.constant(signature[i].name, copy);
  }
  if (index > 0) pass_results_on(batch);
  if (place) place(batch, index == 0);
  const auto given = batch.views;
  OpenTier& tier = *plan_.steps[index].tier;
  tier->launch(tier.state(problem_, copy), batch);
  for (size_t i = 0; i < signature.size(); ++i) {
    if (!is_result(signature[i].role) || !batch.views[i]) continue;
    const bool is_own_memory = batch.views[i].data != given[i].data;
    require_shape(batch.views[i], signature[i], batch.tokens, is_own_memory);
    launched_.used_own_memory |= is_own_memory;
    std::erase_if(launched_.results, named(signature[i].name));
    launched_.results.emplace_back(&signature[i], batch.views[i]);
  }
}

const Launched& Call::launch(int copy, bool verifying, std::optional<int64_t> tokens) {
  launched_.results.clear();
  launched_.used_own_memory = false;
  launched_.steps = 0;
  for (const Step& step : steps_) {
    const bool is_first = launched_.steps == 0;
    if (!is_first && launched_.stage == plan_.which.stage && !plan_.second_named) break;
    Batch batch = step.batch;
    batch.tokens = tokens.value_or(batch.tokens);
    batch.stream = stream_of(problem_.device());
    batch.verifying = verifying;
    batch.poisoned = poisoned;
    launch_step(launched_.steps++, copy, batch);
    if (is_first || plan_.second_named) launched_.stage = is_first ? batch.step : plan_.which.stage;
  }
  if (launched_.results.empty()) throw TierCrash("it returned no result");
  return launched_;
}

std::vector<std::string> Call::overruns() const {
  std::vector<std::string> found;
  for_each_buffer([&](const TensorSpec& spec, const GuardedBuffer& buffer) {
    if (is_result(spec.role)) buffer.find_overruns(spec.name, found);
  });
  for (const Step& step : steps_) step.workspace.find_overruns("workspace", found);
  return found;
}

}  // namespace routerlab
