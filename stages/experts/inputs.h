// Routed tokens, as a tier of the experts is given them.
#pragma once

#include "core/tensor/tensors.h"

namespace routerlab::experts {

struct Inputs {
  Matrix x;        // [tokens, H] bf16
  Matrix ids;      // [tokens, k] int32: local, and -1 for an expert that is not here
  Matrix weights;  // [tokens, k] fp32

  // Only inside the layer, where a batch is all the tokens. Each is a vector of int32, with a row for each element.
  Matrix sorted_token_ids, expert_ids, num_tokens_post_pad;
  int block_size = 0;

  int64_t tokens() const { return x.rows(); }
  int64_t top_k() const { return ids.columns(); }
  // Without the tables.
  Inputs sample(std::span<const int64_t> some) const {
    return {gather_rows(x, some), gather_rows(ids, some), gather_rows(weights, some)};
  }
};

}  // namespace routerlab::experts
