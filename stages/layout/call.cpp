#include "stages/layout/call.h"

#include <numeric>

#include "core/support/names.h"
#include "stages/layout/info.h"
#include "stages/layout/judge.h"
#include "stages/layout/mistakes.h"
#include "stages/layout/reference.h"
#include "stages/layout/results.h"

namespace routerlab {
namespace {

using enum LayoutBuffer;

// The padding, and the rows that no expert writes, are NaN, so a combine that reads them spoils its result.
Matrix run_experts(const LayoutShape& shape, const LayoutMatrices& held, const Matrix& slot_rows) {
  Matrix rows = shape.zeros(expert_rows);
  std::ranges::fill(rows.bytes(), std::byte{0xFF});
  for (int64_t place = 0; place < elements<int32_t>(held[offsets]).back(); ++place) {
    const int32_t pair = elements<int32_t>(held[gather])[place];
    const std::span<const std::byte> row = held[hidden].row_bytes(pair / shape.top_k);
    if (slot_rows) {
      std::ranges::copy(slot_rows.bytes().subspan(pair * row.size(), row.size()), rows.view().row(place));
      continue;
    }
    const int64_t turn = (elements<int32_t>(held[ids])[pair] + 1) % shape.rows.hidden * size_of(shape.rows.dtype);
    std::ranges::rotate_copy(row, row.begin() + turn, rows.view().row(place));
  }
  return rows;
}

LayoutMatrices of_launch(const RunReply& reply, int64_t launch) {
  LayoutMatrices got;
  for (const auto& [name, all] : reply.outputs.tensors) {
    const int64_t rows = all.rows() / reply.launches;
    got[parse_name<LayoutBuffer>(name, "a table")] = gather_rows(all, run_of(launch * rows, rows));
  }
  return got;
}

}  // namespace

Problem problem_of(LayoutStep step, const LayoutShape& shape, const std::shared_ptr<const LayoutMatrices>& held) {
  const Matrix& chosen = (*held)[ids];
  Problem problem{.settings = {{"experts", int64_t{shape.placed.experts}},
                               {"ranks", int64_t{shape.placed.ranks}},
                               {"rank", int64_t{shape.rank}},
                               {"placement", name_of(shape.placed.placement)},
                               {"top_k", int64_t{shape.top_k}},
                               {"hidden_size", int64_t{shape.rows.hidden}},
                               {"padded_size", int64_t{shape.rows.padded}},
                               {"has_unrouted", std::ranges::count(elements<int32_t>(chosen), no_expert) > 0},
                               {"has_repeats", first_repeat(chosen).has_value()}},
                  .owner = held};
  const auto spec = [&](LayoutBuffer buffer, Role role) {
    return TensorSpec{.name = name_of(buffer),
                      .role = role,
                      .shape = shape.of(buffer),
                      .per_token = false,
                      .is_vector = is_list(buffer),
                      .strided = buffer == hidden,
                      .label = buffer == hidden ? "hidden states" : ""};
  };
  for (const LayoutBuffer buffer : inputs_of(step)) problem.add(spec(buffer, Role::input), (*held)[buffer]);
  for (const LayoutBuffer buffer : outputs_of(step)) problem.add_output(spec(buffer, Role::output));
  return problem;
}

// Of one launch.
struct LayoutCall::Verdicts {
  std::vector<std::pair<Check, std::string>> faults;  // of each check that was made; empty if it passed
  LayoutTierDetails seen;
  bool is_reordered = false;
};

LayoutCall::LayoutCall(LayoutStep step, const LayoutShape& shape, const RoutedTokens& batch, std::string where,
                       const Matrix& slot_rows)
    : step_(step), shape_(shape), where_(std::move(where)) {
  LayoutMatrices held = reference_layout(shape, batch.ids, batch.weights);
  if (step != LayoutStep::layout) held[hidden] = batch.hidden;
  if (step == LayoutStep::combine) held[expert_rows] = run_experts(shape, held, slot_rows);
  held_ = std::make_shared<const LayoutMatrices>(std::move(held));
  problem_ = std::make_shared<const Problem>(problem_of(step, shape, held_));
}

// A dispatch need not write the rows that are left over.
Work LayoutCall::work(const std::string& step, const RunReply& trial) {
  Work all = Workload::work(step, trial);
  const std::span<const int32_t> sent = elements<int32_t>((*held_)[tokens_per_rank]);
  const View room = shape_.of(packed);
  if (step_ == LayoutStep::dispatch)
    all.bytes -= (room.rows - std::reduce(sent.begin(), sent.end(), int64_t{0})) * room.row_bytes();
  return all;
}

constexpr const char* order_finding = "every pair is with its expert, but not in the stable, rising order";

void LayoutCall::judge_launch(const LayoutMatrices& got, bool strict, Verdicts& verdicts) const {
  const LayoutMatrices& held = *held_;
  const bool is_padded = shape_.rows.padded > shape_.rows.hidden;
  for (const LayoutBuffer buffer : outputs_of(step_)) {
    if (step_ == LayoutStep::layout && got[buffer]) verdicts.seen.tables.push_back(name_of(buffer));
    // An empty buffer need not have an address.
    if (step_ == LayoutStep::layout || got[buffer]) continue;
    if (shape_.tokens > 0) verdicts.faults.emplace_back(checks::tokens, "it did not return " + name_of(buffer));
    return;
  }
  if (step_ == LayoutStep::dispatch) {
    verdicts.faults.emplace_back(checks::tokens, packing_fault(shape_, held, got));
    if (is_padded) verdicts.faults.emplace_back(checks::padding, padding_fault(shape_, held, got));
  } else if (step_ == LayoutStep::combine) {
    const SumErrors errors = sum_errors(held, got[combined]);
    verdicts.seen.max_share_of_tolerance = errors.share_of_tolerance;
    verdicts.faults.emplace_back(checks::round_trip, errors.fault);
    if (is_padded) verdicts.faults.emplace_back(checks::padding, errors.leak);
  } else {
    std::string fault = table_fault(held, got);
    if (const std::optional<LayoutMatrices> reordered =
            fault.empty() ? std::nullopt : in_its_order(shape_, held, got)) {
      const std::string in_its_own = table_fault(*reordered, got);
      verdicts.is_reordered = in_its_own.empty();
      fault = verdicts.is_reordered && strict ? fmt::format("{}: {}", fault, order_finding) : in_its_own;
    }
    verdicts.faults = {{checks::tables, fault}, {checks::tokens, token_fault(shape_, held, got)}};
  }
}

Judgement LayoutCall::judge(const RunReply& reply, bool strict) const {
  Judgement judgement;
  for (int64_t launch = 0; launch < reply.launches && judgement.faults.empty(); ++launch) {
    Verdicts verdicts{.seen = {.steps = {name_of(step_)}}};
    judge_launch(of_launch(reply, launch), strict, verdicts);
    if (verdicts.is_reordered) judgement.findings = {{"order", order_finding}};
    const Details seen =
        verdicts.seen.packed().only({"steps", step_ == LayoutStep::layout ? "tables" : "max_share_of_tolerance"});
    for (const auto& one : verdicts.faults) {
      const Check check = launch > 0 ? checks::replay : one.first;
      judgement.made.push_back({check, "", shape_.tokens > 0 ? seen : Details()});
      if (one.second.empty() || (launch > 0 && !judgement.faults.empty())) continue;
      judgement.add_fault(check, -1, no_expert, [&] {
        return fmt::format("{}{} ({})", launch > 0 ? "right at first, but when called again, " : "", one.second,
                           where_);
      });
    }
  }
  return judgement;
}

Diagnosis LayoutCall::diagnose(const RunReply& reply, const Judgement& judgement) const {
  if (judgement.faults.contains(checks::replay))
    return {FaultKind::graphs, "Scratch is not reset, or something is kept from the first call."};
  if (step_ != LayoutStep::layout) return {};
  const std::vector<std::string> fitting = fitting_mistakes(shape_, *held_, of_launch(reply, 0));
  if (fitting.empty()) return {FaultKind::tables};
  std::string sentence = fitting.front() + ".";
  sentence[0] = static_cast<char>(std::toupper(sentence[0]));
  return {FaultKind::tables, sentence};
}

}  // namespace routerlab
