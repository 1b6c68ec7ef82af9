// Judging what one step returned. Each function gives its first fault in words, or nothing.
#pragma once

#include "stages/layout/shapes.h"

namespace routerlab {

// `wanted` is the reference's, and `got` may lack tables.
std::string table_fault(const LayoutMatrices& wanted, const LayoutMatrices& got);

// The reference's tables with each expert's pairs in the tier's order, if that is another and is right too.
std::optional<LayoutMatrices> in_its_order(const LayoutShape& shape, const LayoutMatrices& wanted,
                                           const LayoutMatrices& got);

// Whether following the tables would lose a token or double one. The order within an expert does not matter here.
std::string token_fault(const LayoutShape& shape, const LayoutMatrices& wanted, const LayoutMatrices& got);

// Integers of any width compare alike. Scales are the weights, rounded to the type that the tier returned.
bool tables_match(const Matrix& got, const Matrix& wanted);

// Of a dispatch, whose inputs are in `given`.
std::string packing_fault(const LayoutShape& shape, const LayoutMatrices& given, const LayoutMatrices& got);
std::string padding_fault(const LayoutShape& shape, const LayoutMatrices& given, const LayoutMatrices& got);

// For a sum of `terms` products that is formed in `precision`, and rounded to `result`. `magnitude` is the sum of their
// magnitudes. Nothing if that overflows, since any answer is then possible.
std::optional<double> sum_tolerance(double sum, double magnitude, int64_t terms, DType precision, DType result);

// Of a combine, against the same sums of `expert_rows` in FP64. Only the type and width of `hidden` count.
struct SumErrors {
  std::string fault;
  std::string leak;  // of padding into the result
  double share_of_tolerance = 0;
};
SumErrors sum_errors(const LayoutMatrices& given, const Matrix& result, int64_t first_token = 0);

}  // namespace routerlab
