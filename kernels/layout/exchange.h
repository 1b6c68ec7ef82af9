// The two ends of an exchange between ranks, within one GPU: packing rows to send, and adding up what comes back.
#pragma once

#include "kernels/common/launch.h"
#include "kernels/layout/layout_tables.h"

namespace routerlab::kernels {

// Packs rank 0's tokens in rising order, then rank 1's, and so on, from the tables token_in_rank and tokens_per_rank.
// `packed` has packed_capacity rows of the type of `hidden`, and its columns beyond H become zeros. `packed_tokens`
// gets each row's token. A row that is not needed gets -1 there, and is left alone.
cudaError_t dispatch(const View& hidden, int ranks, const LayoutTables& tables, const View& packed,
                     int32_t* packed_tokens, const LaunchOptions& options);

// combined[t] is the sum of weights[t, slot] x expert_rows[scatter[t k + slot]], in fp32 and in slot order, rounded
// once. Neither a slot whose place is -1, nor a column beyond those of `combined`, is read. `weights` is fp32 [M, k].
cudaError_t combine(const View& expert_rows, const int32_t* scatter, const View& weights, const View& combined,
                    const LaunchOptions& options);

}  // namespace routerlab::kernels
