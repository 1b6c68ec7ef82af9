// A router and the tokens that it is given, owned on the host.
#pragma once

#include <string>

#include "core/model/router_spec.h"
#include "core/tensor/tensors.h"

namespace routerlab {

struct Router {
  RoutingRule rule;
  Matrix weight;          // [E, H]; absent when only logits are known
  Matrix bias;            // [1, E]
  Matrix selection_bias;  // [1, E] fp32
  Matrix expert_scale;    // [1, E] fp32
  Matrix hash_table;      // [vocabulary, k] int32
  Matrix image_bias;      // [1, E] fp32
  Matrix replicas;        // [E, the most of one expert] int32, padded with -1
};

struct Tokens {
  Matrix hidden;      // [tokens, H]
  Matrix logits;      // [tokens, E]: what gates are given
  Matrix token_ids;   // [tokens, 1] int32
  Matrix is_padding;  // [tokens, 1] uint8
  Matrix given_ids;   // [tokens, k] int32

  int64_t count() const { return hidden ? hidden.rows() : logits.rows(); }
  bool padding(int64_t token) const { return is_padding && is_padding.row<uint8_t>(token)[0] != 0; }
  Tokens first(int64_t count) const;
};

Tokens gather_rows(const Tokens& tokens, std::span<const int64_t> rows);

RouterSpec spec_of(const Router& router, const Tokens& tokens);

// Throws bad_input for a shape beyond the limits, or a rule that cannot be followed.
void validate(const RouterSpec& spec);

// "H 2880, E 128, k 4, bf16"
std::string describe_shape(const RouterSpec& spec);
// "softmax, renormalised, bias"
std::string describe_rule(const RouterSpec& spec);

}  // namespace routerlab
