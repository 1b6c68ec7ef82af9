// Every run of rl_prologue's steps gives on the GPU what the CPU gives for the whole.
#include <routerlab/prologue.h>

#include "core/model/presets.h"
#include "fixtures/synthesize.h"
#include "stages/norm/synthetic.h"
#include "tests/cpp/catch.h"
#include "tests/gpu/streams.h"

namespace routerlab::testing {
namespace {

enum PrologueStep { norm_step, logits_step, gate_step, tables_step };

// Of the steps from `first` to `last`, on the tensors that `view_of` finds.
template <class ViewOf>
std::string call_steps(const char* (*function)(const rl_prologue_call*), int first, int last, ViewOf view_of,
                       rl_route_call route = {}) {
  const auto matrix = [&](const char* name) {
    const View view = view_of(name);
    return rl_matrix{view.data, static_cast<int32_t>(view.dtype), view.rows, view.columns, view.stride};
  };
  const auto table = [&](const char* name) {
    return rl_table{view_of(name).template row<int32_t>(0), view_of(name).columns};
  };
  const rl_matrix weight = matrix("weight");
  const auto experts = static_cast<int32_t>(weight.rows);
  const rl_norm norm{matrix("gain"), matrix("residual"), 1e-5, 0, 1};
  const rl_router router{.hidden = static_cast<int32_t>(weight.columns),
                         .experts = experts,
                         .top_k = 4,
                         .scoring = RL_SOFTMAX,
                         .renormalize = 1,
                         .groups = 1,
                         .top_groups = 1,
                         .scale = 1,
                         .weight = first <= logits_step ? weight : rl_matrix{}};
  const rl_align_call align{.experts = experts,
                            .block_size = 16,
                            .sorted_token_ids = table("pairs"),
                            .expert_ids = table("owners"),
                            .num_tokens_post_pad = table("count").data};
  if (first <= logits_step) route.hidden = matrix("x");
  if (first == gate_step || last == logits_step) route.logits = matrix("logits");
  if (last >= gate_step) route.ids = matrix("ids");
  if (first <= gate_step && last >= gate_step) route.weights = matrix("weights");
  const rl_prologue_call call{.norm = first == norm_step ? &norm : nullptr,
                              .router = first <= gate_step && last >= logits_step ? &router : nullptr,
                              .align = last == tables_step ? &align : nullptr,
                              .route = route};
  const char* error = function(&call);
  return error == nullptr ? "" : error;
}

Tensors prologue_tensors(int64_t tokens) {
  constexpr int hidden = 1024, experts = 64;
  const Fixture fixture = synthesize({"test", {.hidden = hidden, .experts = experts, .rule = {.top_k = 4}}}, tokens, 1);
  const Matrix none(DType::bf16, 0, hidden);
  const Norm norm = norm::synthesize({none, none, Matrix(DType::bf16, 1, hidden)}, 0, tokens, 1);
  const int64_t places = tokens * 4 + experts * 16;
  return {{"x", norm.x},
          {"residual", norm.residual},
          {"gain", norm.gain},
          {"weight", fixture.router.weight},
          {"logits", Matrix(DType::fp32, tokens, experts)},
          {"ids", Matrix(DType::int32, tokens, 4)},
          {"weights", Matrix(DType::fp32, tokens, 4)},
          {"pairs", Matrix(DType::int32, 1, places)},
          {"owners", Matrix(DType::int32, 1, places / 16)},
          {"count", Matrix(DType::int32, 1, 1)}};
}

TEST_CASE("every way of cutting the prologue into calls gives the CPU's bits", "[library][prologue]") {
  const int64_t tokens = GENERATE(1, 9, 300);
  const Tensors given = prologue_tensors(tokens);
  Tensors wanted = given;
  REQUIRE(call_steps(rl_prologue_on_cpu, norm_step, tables_step, [&](const char* name) {
            return wanted[name].view();
          }).empty());
  wanted.erase("logits");

  const auto stream = new_stream();
  // A bit for each step that a call ends after.
  for (int cuts = 0b1000; cuts <= 0b1111; ++cuts) {
    for (const int pdl : {0, 1}) {
      CAPTURE(tokens, cuts, pdl);
      std::map<std::string, DeviceMatrix> device;
      for (const auto& [name, values] : given) device.try_emplace(name, values);
      CUDA_OK(cudaDeviceSynchronize());
      const auto graph = captured(stream.get(), [&] {
        for (int first = 0, last = 0; last <= tables_step; ++last) {
          if ((cuts >> last & 1) == 0) continue;
          const auto view_of = [&](const char* name) { return device.at(name).view(); };
          CHECK(call_steps(rl_prologue, std::exchange(first, last + 1), last, view_of,
                           {.stream = stream.get(), .pdl = pdl})
                    .empty());
        }
      });
      CUDA_OK(cudaGraphLaunch(graph.get(), stream.get()));
      CUDA_OK(cudaDeviceSynchronize());
      for (const auto& one : wanted) {
        CAPTURE(one.first);
        REQUIRE(device.at(one.first).download() == one.second);
      }
    }
  }
}

}  // namespace
}  // namespace routerlab::testing
