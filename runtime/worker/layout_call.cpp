#include "runtime/worker/layout_call.h"

#include <algorithm>

#include "core/support/names.h"

namespace routerlab {
namespace {

constexpr int ordinary_byte = 0x3C;  // a normal number in every floating type

using C = rl_layout_batch;
constexpr PerLayoutBuffer<rl_matrix C::*> members = {
    {&C::ids, &C::weights, &C::histogram, &C::offsets, &C::gather, &C::scatter, &C::gate_scales, &C::tokens_per_rank,
     &C::token_in_rank, &C::expert_map, &C::hidden, &C::packed, &C::packed_tokens, &C::expert_rows, &C::combined}};

rl_layout_batch shapes_of(const LayoutCase& which, const Matrix& ids) {
  const LayoutShape& shape = which.shape;
  rl_layout_batch batch{.tokens = shape.tokens,
                        .top_k = shape.top_k,
                        .experts = shape.placed.experts,
                        .ranks = shape.placed.ranks,
                        .rank = shape.rank,
                        .placement = static_cast<int32_t>(shape.placed.placement),
                        .has_unrouted = std::ranges::count(elements<int32_t>(ids), no_expert) > 0,
                        .has_repeats = first_repeat(ids).has_value(),
                        .pdl = which.pdl};
  for (const auto* buffers : {&inputs_of(which.step), &outputs_of(which.step)}) {
    for (const LayoutBuffer buffer : *buffers) {
      const View view = shape.of(buffer);
      batch.*members[buffer] = {nullptr, static_cast<int32_t>(view.dtype), view.rows, view.columns, view.stride};
    }
  }
  return batch;
}

// A tier may hand back memory of its own, and nothing reads that before its shape is known to be right.
void require_shape(const rl_matrix& returned, const View& expected, LayoutBuffer buffer) {
  const bool known = returned.dtype >= RL_BF16 && returned.dtype <= RL_BOOL;
  if (known && returned.rows == expected.rows && returned.columns == expected.columns &&
      returned.stride >= returned.columns && is_float(view_of(returned).dtype) == is_float(expected.dtype)) {
    return;
  }
  throw TierCrash(fmt::format("it returned {} as {} [{}, {}] with row stride {}: it must be {} [{}, {}]",
                              name_of(buffer), known ? name_of(view_of(returned).dtype) : "an unknown type",
                              returned.rows, returned.columns, returned.stride,
                              is_float(expected.dtype) ? "floats" : "integers", expected.rows, expected.columns));
}

}  // namespace

LayoutCall::LayoutCall(const OpenLayoutTier& tier, const LayoutCase& which, const std::vector<Matrix>& inputs)
    : tier_(tier), which_(which), given_(shapes_of(which, inputs.at(0))) {
  const rl_layout_tier& functions = tier.functions;
  if (which.step == LayoutStep::layout && functions.declines != nullptr) {
    if (const char* reason = functions.declines(functions.context, &given_))
      declined_ = *reason == '\0' ? "it gives no reason" : reason;
  }
  if (declined_.empty()) allocate(inputs);
}

void LayoutCall::allocate(const std::vector<Matrix>& inputs) {
  const rl_layout_tier& functions = tier_.functions;
  if (which_.step == LayoutStep::layout && functions.workspace_bytes != nullptr) {
    constexpr int64_t row = 16;
    const auto rows = static_cast<int64_t>((functions.workspace_bytes(functions.context, &given_) + row - 1) / row);
    workspace_ = GuardedBuffer(device(), {nullptr, DType::uint8, rows, row, row});
    fill(device(), workspace_.view(), 0);
    given_.workspace = workspace_.view().data;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const LayoutBuffer buffer = inputs_of(which_.step).at(i);
    const View shape = which_.shape.of(buffer);
    inputs_[buffer] = Buffer(device(), shape.dtype, shape.rows, shape.columns, shape.stride);
    const View& view = inputs_[buffer].view();
    if (!inputs[i] || shape.stride > shape.columns) fill(device(), view, inputs[i] ? nan_byte : ordinary_byte);
    copy(device(), view, inputs[i].view());
    (given_.*members[buffer]).data = view.data;
  }
  for (const LayoutBuffer buffer : outputs_of(which_.step)) {
    outputs_[buffer] = GuardedBuffer(device(), which_.shape.of(buffer));
    (given_.*members[buffer]).data = outputs_[buffer].view().data;
  }
  given_.stream = stream_of(device());
  prefill_outputs();
  synchronize(device());
}

const View& LayoutCall::produced_input() const {
  return inputs_[which_.step == LayoutStep::layout     ? LayoutBuffer::ids
                 : which_.step == LayoutStep::dispatch ? LayoutBuffer::hidden
                                                       : LayoutBuffer::expert_rows]
      .view();
}

void LayoutCall::prefill_outputs() const {
  for (const GuardedBuffer& output : outputs_.all)
    fill(device(), output.view(), is_float(output.view().dtype) ? nan_byte : unwritten_id_byte);
}

void LayoutCall::launch(bool verifying) {
  const rl_layout_tier& functions = tier_.functions;
  const auto step = which_.step == LayoutStep::layout     ? functions.layout
                    : which_.step == LayoutStep::dispatch ? functions.dispatch
                                                          : functions.combine;
  returned_ = given_;
  returned_.verifying = verifying;
  if (const char* failure = step(functions.context, &returned_)) throw TierCrash(failure);
  if (which_.step != LayoutStep::layout) returned_ = given_;
}

std::vector<Matrix> LayoutCall::outputs() const {
  synchronize(device());
  std::vector<Matrix> matrices;
  for (const LayoutBuffer buffer : outputs_of(which_.step)) {
    const rl_matrix& returned = returned_.*members[buffer];
    if (returned.data != nullptr) require_shape(returned, which_.shape.of(buffer), buffer);
    matrices.push_back(download(device(), view_of(returned)));
  }
  if (std::ranges::none_of(matrices, &Matrix::operator bool)) throw TierCrash("it returned no table");
  return matrices;
}

std::vector<std::string> LayoutCall::overruns() const {
  std::vector<std::string> found;
  for (const LayoutBuffer buffer : outputs_of(which_.step)) outputs_[buffer].find_overruns(name_of(buffer), found);
  workspace_.find_overruns("workspace", found);
  return found;
}

}  // namespace routerlab
