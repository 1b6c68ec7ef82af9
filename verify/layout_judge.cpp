#include "verify/layout_judge.h"

#include <algorithm>
#include <numeric>

#include "core/names.h"
#include "core/outputs.h"
#include "verify/layout_reference.h"

namespace routerlab {
namespace {

using enum LayoutBuffer;

// Integers of any width compare as int32. Scales are the weights, rounded to the type that the tier returned.
Matrix comparable(const Matrix& table, DType returned) {
  return is_float(returned) ? table.converted(returned).converted(DType::fp32) : table.as_int32();
}

bool matches(const Matrix& got, const Matrix& wanted) {
  return got == wanted || comparable(got, got.dtype()) == comparable(wanted, got.dtype());
}

std::string first_difference(LayoutBuffer table, const Matrix& got, const Matrix& wanted) {
  const Matrix left = comparable(got, got.dtype());
  const Matrix right = comparable(wanted, got.dtype());
  const std::span<const int32_t> bits = elements<int32_t>(left);
  const int64_t at = std::ranges::mismatch(bits, elements<int32_t>(right)).in1 - bits.begin();
  const auto text = [&](const Matrix& values) {
    return is_float(got.dtype()) ? fmt::format("{}", elements<float>(values)[at])
                                 : std::to_string(elements<int32_t>(values)[at]);
  };
  const std::string index =
      table == token_in_rank ? fmt::format("{}, {}", at / got.columns(), at % got.columns()) : std::to_string(at);
  const bool unwritten = is_float(got.dtype()) ? std::isnan(elements<float>(left)[at])
                         : got.dtype() == DType::uint8
                             ? bits[at] == unwritten_id_byte
                             : bits[at] == unwritten_id || bits[at] == std::numeric_limits<int32_t>::max();
  return fmt::format("{}[{}] {}, and should be {}", name_of(table), index,
                     unwritten ? "was never written" : "is " + text(left), text(right));
}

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

std::string pair_text(int64_t pair, int top_k) { return fmt::format("token {}, slot {}", pair / top_k, pair % top_k); }

// Reads gather as a grouped GEMM would, by the tier's offsets if it has them.
std::string gather_fault(const LayoutShape& shape, const LayoutMatrices& wanted, const LayoutMatrices& got) {
  const Matrix listed = got[gather].as_int32();
  const Matrix bounds = (got[offsets] ? got : wanted)[offsets].as_int32();
  const std::span<const int32_t> chosen = elements<int32_t>(wanted[ids]);
  const std::span<const int32_t> starts = elements<int32_t>(bounds);
  if (starts.front() < 0 || starts.back() > std::ssize(chosen) || !std::ranges::is_sorted(starts))
    return "the offsets do not rise within [0, M k], so an expert would read out of bounds";
  std::vector<bool> seen(chosen.size());
  for (int32_t expert = 0; expert < shape.placed.experts; ++expert) {
    for (int32_t place = starts[expert]; place < starts[expert + 1]; ++place) {
      const int32_t pair = elements<int32_t>(listed)[place];
      if (pair < 0 || pair >= std::ssize(chosen))
        return fmt::format("gather[{}] is {}, so expert {} would read out of bounds", place, pair, expert);
      if (seen[pair]) return pair_text(pair, shape.top_k) + " is doubled: gather lists it twice";
      seen[pair] = true;
      if (chosen[pair] == expert) continue;
      const bool repeats = std::ranges::count(wanted[ids].row<int32_t>(pair / shape.top_k), expert) > 0;
      return fmt::format("{} goes to expert {}, but its id is {}{}", pair_text(pair, shape.top_k), expert, chosen[pair],
                         repeats ? ": a top-k id is repeated" : "");
    }
  }
  for (int64_t pair = 0; pair < std::ssize(chosen); ++pair) {
    if (chosen[pair] != no_expert && !seen[pair]) return pair_text(pair, shape.top_k) + " is lost: no expert lists it";
  }
  return {};
}

int64_t total(const Matrix& table) {
  const Matrix integers = table.as_int32();
  const std::span<const int32_t> values = elements<int32_t>(integers);
  return std::accumulate(values.begin(), values.end(), int64_t{0});
}

}  // namespace

std::string table_fault(const LayoutShape& shape, const LayoutMatrices& wanted, const LayoutMatrices& got) {
  for (const LayoutBuffer table : outputs_of(LayoutStep::layout)) {
    if (!got[table] || matches(got[table], wanted[table])) continue;
    std::string fault = first_difference(table, got[table], wanted[table]);
    for (const Mistake& mistake : known_mistakes(shape, wanted, table)) {
      if (matches(got[table], mistake.table)) return fault + ": " + mistake.explanation;
    }
    const auto routed = static_cast<size_t>(elements<int32_t>(wanted[offsets]).back());
    if (table == gather && gather_fault(shape, wanted, got).empty() &&
        !matches(got[table].first_rows(routed), wanted[table].first_rows(routed))) {
      fault += ": every pair is with its expert, but not in rising order. Is the sort stable?";
    }
    return fault;
  }
  return {};
}

std::string token_fault(const LayoutShape& shape, const LayoutMatrices& wanted, const LayoutMatrices& got) {
  if (got[gather]) {
    if (std::string fault = gather_fault(shape, wanted, got); !fault.empty()) return fault;
  }
  for (const LayoutBuffer table : {histogram, tokens_per_rank, token_in_rank}) {
    const int64_t excess = got[table] ? total(got[table]) - total(wanted[table]) : 0;
    if (excess == 0) continue;
    return fmt::format("{} adds up to {}, not {}: tokens are {}", name_of(table), total(got[table]),
                       total(wanted[table]), excess > 0 ? "doubled" : "lost");
  }
  return {};
}

std::string packing_fault(const LayoutShape& shape, const LayoutMatrices& given, const LayoutMatrices& got) {
  const std::span<const int32_t> listed = elements<int32_t>(got[packed_tokens]);
  int64_t row = 0;
  for (int rank = 0; rank < shape.placed.ranks; ++rank) {
    for (int32_t token = 0; token < shape.tokens; ++token) {
      if (given[token_in_rank].row<uint8_t>(token)[rank] == 0) continue;
      if (listed[row] != token)
        return fmt::format("packed_tokens[{}] is {}, and should be token {}, for rank {}", row, listed[row], token,
                           rank);
      const std::span<const std::byte> sent = given[hidden].row_bytes(token);
      if (memcmp(sent.data(), got[packed].row_bytes(row).data(), sent.size()) != 0)
        return fmt::format("packed row {}, for rank {}, does not hold the bits of token {}", row, rank, token);
      ++row;
    }
  }
  for (; row < std::ssize(listed); ++row) {
    if (listed[row] != -1) return fmt::format("packed_tokens[{}] is {}, and should be -1", row, listed[row]);
  }
  return {};
}

std::string padding_fault(const LayoutShape& shape, const LayoutMatrices& given, const LayoutMatrices& got) {
  const int64_t element = size_of(shape.rows.dtype);
  const int64_t rows = total(given[tokens_per_rank]);
  for (int64_t row = 0; row < rows; ++row) {
    const std::span<const std::byte> bytes = got[packed].row_bytes(row);
    const auto set = std::find_if(bytes.begin() + shape.rows.hidden * element, bytes.end(),
                                  [](std::byte value) { return value != std::byte{0}; });
    if (set == bytes.end()) continue;
    const int64_t column = (set - bytes.begin()) / element;
    return fmt::format("packed[{}, {}] is {}, and padding must be zero", row, column, got[packed].floats(row)[column]);
  }
  return {};
}

}  // namespace routerlab
