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

// Of a combine, against the same sums in FP64.
struct SumErrors {
  std::string fault;
  std::string leak;  // of padding into the result
  double share_of_tolerance = 0;
};
SumErrors sum_errors(const LayoutMatrices& given, const Matrix& result);

}  // namespace routerlab
