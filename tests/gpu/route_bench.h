// Runs kernels::route on a fixture in guarded buffers, and holds the results against the CPU's twin.
#pragma once

#include "fixtures/synthesize.h"
#include "kernels/route/cpu/twin.h"
#include "kernels/route/route.h"
#include "tests/cpp/catch.h"
#include "tests/gpu/device.h"

namespace routerlab::testing {

struct Layouts {
  Layout hidden, weight, logits, slots;
};

// Which outputs a call asks for.
struct Wanted {
  std::optional<DType> logits = DType::fp32;
  bool routes = true;
};

struct Routed {
  Matrix logits, ids, weights;

  // Of the tokens from `first` on.
  Routed rows(int64_t first, int64_t count) const {
    const auto cut = [&](const Matrix& whole) {
      if (!whole) return whole;
      Matrix part(whole.dtype(), count, whole.columns());
      if (count > 0) memcpy(part.view().data, whole.view().row(first), count * whole.view().row_bytes());
      return part;
    };
    return {cut(logits), cut(ids), cut(weights)};
  }

  std::string differences_from(const Routed& wanted) const {
    for (const auto& [name, part] :
         {std::pair("logits", &Routed::logits), {"ids", &Routed::ids}, {"weights", &Routed::weights}}) {
      const std::string found = differences(this->*part, wanted.*part);
      if (!found.empty()) return fmt::format("{}: {}", name, found);
    }
    return "";
  }
};

struct DeviceOutputs {
  DeviceOutputs(const RouterSpec& spec, int64_t rows, const Wanted& wanted, const Layouts& layouts = {})
      : logits(wanted.logits.value_or(DType::fp32), rows, wanted.logits ? spec.experts : 0, layouts.logits),
        ids(DType::int32, rows, wanted.routes ? spec.rule.top_k : 0, layouts.slots),
        weights(DType::fp32, rows, wanted.routes ? spec.rule.top_k : 0, layouts.slots) {}

  // Leaves them as if never written.
  Routed take() const {
    const auto take_one = [](const DeviceMatrix& matrix) {
      if (!matrix.view()) return Matrix();
      Matrix host = matrix.download();
      matrix.refill();
      return host;
    };
    return {take_one(logits), take_one(ids), take_one(weights)};
  }

  DeviceMatrix logits, ids, weights;
};

inline DeviceMatrix zeroed_workspace(const RouterSpec& spec, int64_t tokens) {
  return {DType::uint8, 1, static_cast<int64_t>(kernels::route_workspace_bytes(spec, tokens)), {}, 0};
}

class RouteBench {
 public:
  explicit RouteBench(const Fixture& fixture, const Layouts& layouts = {})
      : fixture_(fixture),
        layouts_(layouts),
        router_(fixture.router, fixture.spec(), layouts.weight),
        hidden_(fixture.tokens.hidden, layouts.hidden),
        token_ids_(fixture.tokens.token_ids),
        is_padding_(fixture.tokens.is_padding),
        given_ids_(fixture.tokens.given_ids),
        workspace_(zeroed_workspace(fixture.spec(), fixture.tokens.count())) {}

  const DeviceRouter& device_router() const { return router_; }
  const RouterView& router() const { return router_.view; }

  kernels::RouteBuffers buffers(const DeviceOutputs& outputs, int64_t first, int64_t rows) const {
    const auto from_first = [&](const auto* data) { return data != nullptr ? data + first : nullptr; };
    kernels::RouteBuffers made{hidden_.view().slice(first, rows),
                               outputs.logits.view(),
                               outputs.ids.view(),
                               outputs.weights.view(),
                               {from_first(token_ids_.data<int32_t>()), from_first(is_padding_.data<uint8_t>()),
                                given_ids_.view() ? given_ids_.view().row<int32_t>(first) : nullptr}};
    made.use_workspace(workspace_.view().data, workspace_.view().columns);
    return made;
  }

  // By the tuning table.
  Routed run(int64_t first, int64_t rows, const Wanted& wanted = {}) const {
    const DeviceOutputs outputs(router().spec, rows, wanted, layouts_);
    const kernels::RouteBuffers all = buffers(outputs, first, rows);
    CUDA_OK(kernels::route(router(), all, kernels::tuned_plan(router(), all), {}));
    return outputs.take();
  }

  // The twin models Hopper. On another GPU, plans are held against each other and the gate against the CPU's.
  Routed expected(const Wanted& wanted = {}) const {
    const RouterSpec& spec = router().spec;
    const int64_t rows = fixture_.tokens.count();
    Tokens tokens{.token_ids = fixture_.tokens.token_ids,
                  .is_padding = fixture_.tokens.is_padding,
                  .given_ids = fixture_.tokens.given_ids};
    tokens.logits = Matrix(wanted.logits.value_or(DType::fp32), rows, spec.experts);
    if (kernels::device_traits().architecture == 90) {
      kernels::twin_logits(host_view(fixture_.router, spec), fixture_.tokens.hidden.view(), tokens.logits.view());
    } else {
      WARN("skipped the comparison with the CPU's twin, which is of Hopper's tensor cores");
      tokens.logits = run(0, rows, {tokens.logits.dtype(), false}).logits;
    }
    const Routes routes = wanted.routes ? route_on_cpu(fixture_.router, tokens) : Routes{};
    return {wanted.logits ? tokens.logits : Matrix(), routes.ids, routes.weights};
  }

  void require_from_every_plan(std::initializer_list<int64_t> batch_sizes, const Wanted& wanted = {},
                               bool pdl = true) const {
    const Routed all = expected(wanted);
    for (const int64_t rows : batch_sizes) {
      const DeviceOutputs outputs(router().spec, rows, wanted, layouts_);
      const Routed right = all.rows(0, rows);
      std::string faulty;
      std::string first_fault;
      for (const kernels::Plan& plan : fitting_plans(rows, wanted.routes)) {
        INFO("M " << rows << ", " << kernels::plan_name(plan));
        std::string fault;
        // Inside an assertion, so that Catch2 prints the case beside a CUDA error.
        REQUIRE_NOTHROW([&] {
          route_in_least_memory(buffers(outputs, 0, rows), plan, pdl);
          fault = outputs.take().differences_from(right);
        }());
        if (!fault.empty()) faulty += kernels::plan_name(plan) + " ";
        if (first_fault.empty()) first_fault = fault;
      }
      INFO("M " << rows << "; the first of these: " << first_fault);
      REQUIRE(faulty == "");
    }
  }

  std::vector<kernels::Plan> fitting_plans(int64_t rows, bool routes) const {
    std::vector<kernels::Plan> plans = kernels::all_plans();
    std::erase_if(plans, [&](const kernels::Plan& plan) {
      return !kernels::plan_fits(plan, kernels::plan_case(router().spec, rows, routes), kernels::plan_device());
    });
    REQUIRE_FALSE(plans.empty());
    return plans;
  }

 private:
  // Between guards, and with NaN in the scratch.
  void route_in_least_memory(kernels::RouteBuffers buffers, const kernels::Plan& plan, bool pdl) const {
    const kernels::RouteNeeds needs = kernels::route_needs(router(), buffers, plan);
    REQUIRE(needs.mailbox <= buffers.mailbox.size());
    REQUIRE(needs.scratch <= buffers.scratch.size());
    const DeviceMatrix mailbox(DType::uint8, 1, static_cast<int64_t>(needs.mailbox), {}, DeviceMatrix::nan_byte);
    const DeviceMatrix scratch(DType::uint8, 1, static_cast<int64_t>(needs.scratch), {}, DeviceMatrix::nan_byte);
    buffers.mailbox = {mailbox.view().row(0), needs.mailbox};
    buffers.scratch = {scratch.view().row(0), needs.scratch};
    if (needs.mailbox > 0) CUDA_OK(cudaMemset(buffers.mailbox.data(), 0, needs.mailbox));
    CUDA_OK(kernels::route(router(), buffers, plan, {.pdl = pdl}));
    if (needs.scratch > 0) scratch.download();
    if (needs.mailbox == 0) return;
    const Matrix left = mailbox.download();
    REQUIRE(std::ranges::count(left.bytes(), std::byte{0}) == std::ssize(left.bytes()));
  }

  const Fixture& fixture_;
  Layouts layouts_;
  DeviceRouter router_;
  DeviceMatrix hidden_, token_ids_, is_padding_, given_ids_, workspace_;
};

}  // namespace routerlab::testing
