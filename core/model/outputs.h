// What a tier or a recording returned, and what it declares about that.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "core/tensor/tensors.h"

namespace routerlab {

// Tolerances come from here and from the data, never from a tier's own error.
struct Declaration {
  // A precision that is left out is that of the returned logits, else fp32.
  std::optional<DType> logits_precision;
  std::optional<DType> scores_precision;
  std::optional<DType> weights_precision;
  bool rounds_before_bias = false;
  bool tanh_sigmoid = false;  // sigmoid has an absolute error near 2^-24, not a relative one
  bool defers_scale = false;  // a later kernel multiplies by the rule's scale
  int shared_slots = 0;       // appended after the k, with ids from E up
  double shared_weight = 1;
  bool takes_padding = false;     // gives padding rows id -1, or weight 0
  std::optional<double> epsilon;  // that it adds to the sum of scores, or clamps the sum to, whatever the rule says

  bool operator==(const Declaration&) const = default;
};

constexpr int max_shared_slots = 32;
constexpr double max_declared_epsilon = 1e-3;

// What a buffer of ids holds before a launch.
constexpr int32_t unwritten_id = 0x7F7F7F7F;
constexpr int64_t unwritten_wide_id = 0x7F7F7F7F7F7F7F7F;
// What k slots cannot say of a row of a dense map. python/routerlab/worker/gate_forms.py writes them.
constexpr int32_t surplus_expert_id = unwritten_id - 1;
constexpr int32_t stray_weight_id = unwritten_id - 2;

// Any of its matrices may be absent.
struct Outputs {
  Matrix logits;   // [rows, E]
  Matrix ids;      // [rows, k + shared slots] int32
  Matrix weights;  // as ids
  Declaration declaration;
  Matrix wide_ids;     // the int64 ids as they were written, if one of them does not fit in `ids`
  Matrix experts_out;  // [rows, H]: what the experts gave for these ids and weights; usually absent

  // Of any integer type.
  void set_ids(Matrix written) {
    ids = written.as_int32();
    const auto is_clamped = [](int32_t id) { return id == INT32_MAX || id == INT32_MIN; };
    const std::span all(ids.view().row<int32_t>(0), ids.rows() * ids.columns());
    if (written.dtype() == DType::int64 && std::ranges::any_of(all, is_clamped)) wide_ids = std::move(written);
  }
  int64_t written_id(int64_t row, int64_t slot) const {
    return wide_ids ? wide_ids.row<int64_t>(row)[slot] : ids.row<int32_t>(row)[slot];
  }

  bool operator==(const Outputs&) const = default;
  int64_t rows() const { return logits ? logits.rows() : ids ? ids.rows() : weights.rows(); }
  Outputs first(int64_t count) const {
    return {logits.first_rows(count),   ids.first_rows(count),        weights.first_rows(count), declaration,
            wide_ids.first_rows(count), experts_out.first_rows(count)};
  }
};

inline Outputs gather_rows(const Outputs& outputs, std::span<const int64_t> rows) {
  return {gather_rows(outputs.logits, rows),   gather_rows(outputs.ids, rows),
          gather_rows(outputs.weights, rows),  outputs.declaration,
          gather_rows(outputs.wide_ids, rows), gather_rows(outputs.experts_out, rows)};
}

// A declaration with its defaults filled in. No precision is finer than the type that a value is stored in.
struct Precision {
  DType logits = DType::fp32;
  DType scores = DType::fp32;
  DType weights = DType::fp32;

  static Precision of(const Outputs& outputs, const Declaration& declared) {
    const DType stored = outputs.logits ? outputs.logits.dtype() : DType::fp32;
    const DType weights = declared.weights_precision.value_or(stored);
    return {coarser(stored, declared.logits_precision.value_or(stored)), declared.scores_precision.value_or(stored),
            outputs.weights ? coarser(weights, outputs.weights.dtype()) : weights};
  }
};

}  // namespace routerlab
