#include "library/cpu.h"
#include "library/gpu.h"
#include "library/messages.h"

namespace routerlab::library {
namespace {

void add_norm(Arguments& arguments, const rl_norm& norm, const rl_matrix& hidden) {
  require(hidden.columns != 0, "a norm needs hidden");
  require_within("the hidden size", hidden.columns, 1, max_hidden);
  check_batch_size(hidden.rows);
  require(norm.epsilon >= 0 && norm.epsilon <= 1, "the norm's epsilon must be from 0 to 1");
  require(norm.gain_offset == 0 || norm.gain_offset == 1, "gain_offset must be 0, or 1 for a gain of 1 + g");
  require(norm.scale >= 1e-4 && norm.scale <= 1e3, "the norm's scale is ", norm.scale,
          ": it must be from 0.0001 to 1000");
  const View gain = float_view("gain", norm.gain, 1, hidden.columns);
  if (hidden.rows == 0) return;
  const View& x = arguments.hidden = float_view("hidden", hidden, hidden.rows, hidden.columns);
  const View residual =
      norm.residual.data != nullptr ? float_view("residual", norm.residual, x.rows, x.columns) : View{};
  require(!residual || residual.dtype == x.dtype, "the residual must have the type of hidden");
  require(residual.data != x.data, "the residual and hidden are both written, so they need a buffer each");
  arguments.norm = {x,
                    residual,
                    gain,
                    static_cast<float>(norm.epsilon),
                    static_cast<float>(norm.gain_offset),
                    static_cast<float>(norm.scale)};
}

void check_steps(const rl_prologue_call* call) {
  require(call != nullptr, "the call is NULL");
  require(call->norm != nullptr || call->router != nullptr || call->align != nullptr,
          "there is nothing to do: give a norm, a router or align");
  require(call->router != nullptr || call->norm == nullptr || call->align == nullptr,
          "between the norm and the tables there must be a router");
  const rl_route_call& route = call->route;
  const bool asks_for_route = route.logits.data != nullptr || route.weights.data != nullptr ||
                              (route.ids.data != nullptr && call->align == nullptr);
  require(call->router != nullptr || !asks_for_route, "logits, ids and weights need a router");
}

Arguments checked_prologue(const rl_prologue_call* call) {
  check_steps(call);
  const rl_route_call& route = call->route;
  const bool is_gate_alone = route.hidden.columns == 0;
  Arguments arguments;
  if (call->router != nullptr) {
    require(!is_gate_alone || route.logits.columns != 0, "a router needs hidden, or logits for the gate alone");
    arguments = checked_arguments(call->router, call->options, &route, call->given_ids, is_gate_alone);
  }
  if (call->norm != nullptr) add_norm(arguments, *call->norm, route.hidden);
  if (call->align == nullptr) return arguments;
  const int64_t tokens = is_gate_alone ? route.logits.rows : route.hidden.rows;
  require(call->router == nullptr || (route.ids.rows == tokens && route.ids.columns == call->router->top_k),
          "the tables need ids and weights of [M, k]");
  add_tables(arguments, call->align, route.ids);
  return arguments;
}

}  // namespace
}  // namespace routerlab::library

const char* rl_prologue(const rl_prologue_call* call) {
  using namespace routerlab::library;
  return message_of([&] {
    const Arguments arguments = checked_prologue(call);
    run_on_gpu(arguments, call->route, {call->allocate, call->context});
  });
}

const char* rl_prologue_workspace_bytes(const rl_prologue_call* call, size_t* bytes) {
  using namespace routerlab::library;
  return message_of([&] {
    check_steps(call);
    require(bytes != nullptr, "bytes is NULL");
    const rl_matrix& hidden = call->route.hidden;
    *bytes =
        call->align != nullptr ? align_workspace_bytes(checked_alignment(call->align, call->route.ids).experts) : 0;
    if (call->router == nullptr || hidden.columns == 0) return;
    check_batch_size(hidden.rows);
    *bytes = std::max(*bytes, workspace_bytes(checked_tensors(call->router, hidden.dtype).spec, hidden.rows));
  });
}

const char* rl_prologue_on_cpu(const rl_prologue_call* call) {
  using namespace routerlab::library;
  return message_of([&] { run_on_cpu(checked_prologue(call)); });
}
