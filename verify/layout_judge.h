// Judging what one step returned. Each function gives its first fault in words, or nothing.
#pragma once

#include "core/layout.h"

namespace routerlab {

// `wanted` is the reference's, and `got` may lack tables. A known mistake that explains the difference is named.
std::string table_fault(const LayoutShape& shape, const LayoutMatrices& wanted, const LayoutMatrices& got);

// Whether following the tables would lose a token or double one. The order within an expert does not matter here.
std::string token_fault(const LayoutShape& shape, const LayoutMatrices& wanted, const LayoutMatrices& got);

// Of a dispatch, whose inputs are in `given`.
std::string packing_fault(const LayoutShape& shape, const LayoutMatrices& given, const LayoutMatrices& got);
std::string padding_fault(const LayoutShape& shape, const LayoutMatrices& given, const LayoutMatrices& got);

}  // namespace routerlab
