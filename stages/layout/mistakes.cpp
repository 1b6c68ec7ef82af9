#include "stages/layout/mistakes.h"

#include <algorithm>

#include "stages/layout/judge.h"
#include "stages/layout/reference.h"

namespace routerlab {
namespace {

using enum LayoutBuffer;

struct Mistake {
  std::string explanation;
  Matrix table;  // that it would give
};

std::vector<Mistake> known_mistakes(const LayoutShape& shape, const LayoutMatrices& wanted, LayoutBuffer table) {
  std::vector<Mistake> mistakes;
  const auto add = [&](const char* explanation, const LayoutShape& misread, Matrix chosen) {
    mistakes.push_back({explanation, reference_layout(misread, std::move(chosen), wanted[weights])[table]});
  };
  const auto unrouted_as = [&](int32_t expert) {
    Matrix chosen = wanted[ids];
    std::ranges::replace(elements<int32_t>(chosen), no_expert, expert);
    return chosen;
  };
  add("an id of -1 wraps round to the last expert", shape, unrouted_as(shape.placed.experts - 1));
  add("an id of -1 is taken for expert 0", shape, unrouted_as(0));

  Matrix distinct = wanted[ids];
  for (int64_t token = 0; token < shape.tokens; ++token) {
    const std::span<int32_t> row = distinct.row<int32_t>(token);
    for (auto slot = row.begin(); slot != row.end(); ++slot) {
      if (std::find(row.begin(), slot, *slot) != slot) *slot = no_expert;
    }
  }
  add("a repeated top-k id counts only once, as in a bit matrix. If the ids never repeat, decline such batches", shape,
      std::move(distinct));

  LayoutShape other = shape;
  const bool in_runs = shape.placed.placement == Placement::contiguous;
  other.placed.placement = in_runs ? Placement::round_robin : Placement::contiguous;
  add(in_runs ? "it places the experts round-robin" : "it places the experts in contiguous runs", other, wanted[ids]);

  const std::vector<std::vector<int32_t>> held = experts_by_rank(shape.placed);
  const int experts = shape.placed.experts;
  const int ranks = shape.placed.ranks;
  if (in_runs && experts % ranks != 0 && experts > ranks && (table == token_in_rank || table == tokens_per_rank)) {
    for (const int share : {experts / ranks, experts / ranks + 1}) {
      Matrix moved = wanted[ids];
      for (int32_t& id : elements<int32_t>(moved))
        id = id < 0 || id / share >= ranks ? no_expert : held[id / share].front();
      add(share == experts / ranks
              ? "it takes an expert's rank to be id / (E / R), which holds only where R divides E"
              : "it takes an expert's rank to be id / ceil(E / R), which holds only where R divides E",
          shape, std::move(moved));
    }
  }
  if (table == expert_map) {
    Matrix global = wanted[table];
    for (const int32_t expert : held[shape.rank]) elements<int32_t>(global)[expert] = expert;
    mistakes.push_back({"a global id is used as a local one", std::move(global)});
  } else if (table == tokens_per_rank) {
    Matrix pairs = shape.zeros(table);
    for (int rank = 0; rank < shape.placed.ranks; ++rank) {
      for (const int32_t expert : held[rank])
        elements<int32_t>(pairs)[rank] += elements<int32_t>(wanted[histogram])[expert];
    }
    mistakes.push_back({"a token is counted once for each of its experts on a rank, not once for the rank", pairs});
  }
  return mistakes;
}

// Whether its own tables send some pairs astray, and each of them to an expert of another slot of its token.
bool borrows_ids(const LayoutShape& shape, const LayoutMatrices& wanted, const LayoutMatrices& got) {
  if (!got[gather] || !got[offsets]) return false;
  const Matrix listed = got[gather].as_int32();
  const Matrix bounds = got[offsets].as_int32();
  const std::span<const int32_t> starts = elements<int32_t>(bounds);
  if (starts.front() < 0 || starts.back() > listed.rows() || !std::ranges::is_sorted(starts)) return false;
  bool borrows = false;
  for (int32_t expert = 0; expert < shape.placed.experts; ++expert) {
    for (const int32_t pair : elements<int32_t>(listed).subspan(starts[expert], starts[expert + 1] - starts[expert])) {
      if (pair < 0 || pair >= listed.rows()) return false;
      if (std::ranges::count(wanted[ids].row<int32_t>(pair / shape.top_k), expert) == 0) return false;
      borrows |= elements<int32_t>(wanted[ids])[pair] != expert;
    }
  }
  return borrows;
}

}  // namespace

std::vector<std::string> fitting_mistakes(const LayoutShape& shape, const LayoutMatrices& wanted,
                                          const LayoutMatrices& got) {
  const std::vector<LayoutBuffer>& tables = outputs_of(LayoutStep::layout);
  const auto wrong =
      std::ranges::find_if(tables, [&](LayoutBuffer one) { return got[one] && !tables_match(got[one], wanted[one]); });
  if (wrong == tables.end()) return {};
  // No expert reads beyond the routed pairs, so what a mistake leaves there is its own affair.
  const bool by_place = *wrong == gather || *wrong == gate_scales;
  const int64_t rows = by_place ? elements<int32_t>(wanted[offsets]).back() : INT64_MAX;
  const Matrix found = got[*wrong].first_rows(rows);
  std::vector<std::string> fitting;
  for (const Mistake& mistake : known_mistakes(shape, wanted, *wrong)) {
    const bool fits =
        tables_match(got[*wrong], mistake.table) ||
        (tables_match(found, mistake.table.first_rows(rows)) && !tables_match(found, wanted[*wrong].first_rows(rows)));
    if (fits) fitting.push_back(mistake.explanation);
  }
  if (borrows_ids(shape, wanted, got)) fitting.emplace_back("a top-k id is repeated: a slot takes another slot's id");
  return fitting;
}

}  // namespace routerlab
