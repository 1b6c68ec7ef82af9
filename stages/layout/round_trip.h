// One MoE layer with its ranks as slices: layout, dispatch, a second layout on each rank, the experts, and combine.
// Expert e rotates a row left by e + 1 columns, which is exact in every type and differs from expert to expert.
#pragma once

#include "stages/layout/trial.h"

namespace routerlab {

// Returns [tokens, H], or nothing once a step has failed and the next would read out of bounds.
std::optional<Matrix> round_trip(LayoutTrial& trial, const RoutedTokens& batch, const ExpertPlacement& placed,
                                 int senders, const RowFormat& rows);

// Against the same sums in FP64.
void judge_round_trip(LayoutTrial& trial, const RoutedTokens& batch, const RowFormat& rows, const Matrix& result);

// Where two results differ, or nothing.
std::string changed_bits(const Matrix& result, const Matrix& on_one_rank);

}  // namespace routerlab
