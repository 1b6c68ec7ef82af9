#include "stages/layout/judge.h"

#include <algorithm>
#include <numeric>

#include "core/model/outputs.h"
#include "core/support/names.h"

namespace routerlab {
namespace {

using enum LayoutBuffer;

Matrix comparable(const Matrix& table, DType returned) {
  return is_float(returned) ? table.converted(returned).converted(DType::fp32) : table.as_int32();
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
  const int64_t written = got.dtype() == DType::int64 ? elements<int64_t>(got)[at] : bits[at];
  const std::string index =
      table == token_in_rank ? fmt::format("{}, {}", at / got.columns(), at % got.columns()) : std::to_string(at);
  const bool unwritten = is_float(got.dtype())         ? std::isnan(elements<float>(left)[at])
                         : got.dtype() == DType::uint8 ? bits[at] == unwritten_byte
                                                       : written == unwritten_id || written == unwritten_wide_id;
  return fmt::format(
      "{}[{}] {}, and should be {}", name_of(table), index,
      unwritten ? "was never written" : "is " + (is_float(got.dtype()) ? text(left) : std::to_string(written)),
      text(right));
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
      return fmt::format("{} goes to expert {}, but its id is {}", pair_text(pair, shape.top_k), expert, chosen[pair]);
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

// The pair at each routed place, by whichever table of the tier's tells it. It may be anything.
std::vector<int32_t> order_of(const LayoutMatrices& wanted, const LayoutMatrices& got) {
  const std::span<const int32_t> starts = elements<int32_t>(wanted[offsets]);
  const auto stable = elements<int32_t>(wanted[gather]).first(starts.back());
  std::vector<int32_t> order(stable.begin(), stable.end());
  if (got[gather]) {
    const Matrix listed = got[gather].as_int32();
    std::copy_n(elements<int32_t>(listed).begin(), order.size(), order.begin());
  } else if (got[scatter]) {
    const Matrix places = got[scatter].as_int32();
    for (const int32_t pair : stable) {
      const int32_t place = elements<int32_t>(places)[pair];
      if (place >= 0 && place < std::ssize(order)) order[place] = pair;
    }
  } else if (got[gate_scales]) {
    const std::vector<float> found = got[gate_scales].floats();
    const std::vector<float> scales = comparable(wanted[weights], got[gate_scales].dtype()).floats();
    for (size_t expert = 0; expert + 1 < starts.size(); ++expert) {
      const auto end = order.begin() + starts[expert + 1];
      for (auto place = order.begin() + starts[expert]; place != end; ++place) {
        const auto pair =
            std::find_if(place, end, [&](int32_t one) { return scales[one] == found[place - order.begin()]; });
        if (pair != end) std::iter_swap(place, pair);
      }
    }
  }
  return order;
}

// The sums for one token, and the sums of their terms' magnitudes.
void sum_in_fp64(const LayoutMatrices& given, int64_t token, std::vector<double>& sums,
                 std::vector<double>& magnitudes) {
  const int64_t top_k = given[ids].columns();
  sums.assign(given[hidden].columns(), 0);
  magnitudes = sums;
  for (int64_t slot = 0; slot < top_k; ++slot) {
    if (given[ids].row<int32_t>(token)[slot] == no_expert) continue;
    const double weight = given[weights].row<float>(token)[slot];
    const std::vector<float> row = given[expert_rows].floats(elements<int32_t>(given[scatter])[token * top_k + slot]);
    for (size_t column = 0; column < sums.size(); ++column) {
      sums[column] += weight * row[column];
      magnitudes[column] += std::fabs(weight * row[column]);
    }
  }
}

}  // namespace

bool tables_match(const Matrix& got, const Matrix& wanted) {
  return got == wanted || comparable(got, got.dtype()) == comparable(wanted, got.dtype());
}

std::string table_fault(const LayoutMatrices& wanted, const LayoutMatrices& got) {
  for (const LayoutBuffer table : outputs_of(LayoutStep::layout)) {
    if (got[table] && !tables_match(got[table], wanted[table]))
      return first_difference(table, got[table], wanted[table]);
  }
  return {};
}

std::optional<LayoutMatrices> in_its_order(const LayoutShape& shape, const LayoutMatrices& wanted,
                                           const LayoutMatrices& got) {
  const std::vector<int32_t> order = order_of(wanted, got);
  const std::span<const int32_t> stable = elements<int32_t>(wanted[gather]).first(order.size());
  if (std::ranges::equal(order, stable)) return std::nullopt;
  std::vector<int32_t> sorted = order;
  const std::span<const int32_t> starts = elements<int32_t>(wanted[offsets]);
  for (int expert = 0; expert < shape.placed.experts; ++expert)
    std::sort(sorted.begin() + starts[expert], sorted.begin() + starts[expert + 1]);
  if (!std::ranges::equal(sorted, stable)) return std::nullopt;

  LayoutMatrices reordered = wanted;
  for (int32_t place = 0; place < std::ssize(order); ++place) {
    elements<int32_t>(reordered[gather])[place] = order[place];
    elements<int32_t>(reordered[scatter])[order[place]] = place;
    elements<float>(reordered[gate_scales])[place] = elements<float>(wanted[weights])[order[place]];
  }
  return reordered;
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

// The products and sums in any order, and then one rounding.
std::optional<double> sum_tolerance(double sum, double magnitude, int64_t terms, DType precision, DType result) {
  const double summing = static_cast<double>(terms + 1) * unit_roundoff(precision);
  const auto largest = static_cast<float>(magnitude * (1 + summing));
  if (!std::isfinite(round_to(result, largest)) || !std::isfinite(round_to(precision, largest))) return std::nullopt;
  const double slack = summing * magnitude + static_cast<double>(terms) * ulp_at(precision, 0);
  return slack + ulp_at(result, std::fabs(sum) + slack) / 2;
}

SumErrors sum_errors(const LayoutMatrices& given, const Matrix& result, int64_t first_token) {
  SumErrors found;
  std::vector<double> sums;
  std::vector<double> magnitudes;
  for (int64_t token = 0; token < result.rows(); ++token) {
    sum_in_fp64(given, token, sums, magnitudes);
    const std::vector<float> got = result.floats(token);
    for (size_t column = 0; column < got.size(); ++column) {
      const std::optional<double> tolerance =
          sum_tolerance(sums[column], magnitudes[column], given[ids].columns(), DType::fp32, given[hidden].dtype());
      if (!tolerance) continue;
      const double error = std::fabs(got[column] - sums[column]);
      if (std::isfinite(error)) found.share_of_tolerance = std::max(found.share_of_tolerance, error / *tolerance);
      if (error <= *tolerance) continue;
      const std::string place = fmt::format("combined[{}, {}]", first_token + token, column);
      found.fault = fmt::format("{} is {}, and FP64 gives {:.9g}, with a tolerance of {:.3g}", place, got[column],
                                sums[column], *tolerance);
      if (std::isnan(error)) found.leak = place + " is NaN: it took in padding or an unused row, or was never written";
      return found;
    }
  }
  return found;
}

}  // namespace routerlab
