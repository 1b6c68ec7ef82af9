// Logits in the order of kernels/route/order/core_order.h. A tile of tokens and experts shares its loads; the tile's
// size never changes a logit's order of additions.
#include <algorithm>

#include "kernels/common/multiversion.h"
#include "kernels/route/cpu/cpu_kernels.h"
#include "kernels/route/order/core_order.h"

namespace routerlab::kernels {
namespace {

constexpr int lanes = canonical::core_lanes;
constexpr int tile_experts = 4;
constexpr int tile_tokens = 4;
constexpr int64_t pass_tokens = 32;  // widened rows that stay in cache while the experts go by

using Lanes = float __attribute__((vector_size(lanes * sizeof(float)), aligned(alignof(float)), may_alias));

template <int Tokens>
[[gnu::always_inline]] inline void dot_tile(const float* x, const float* w, int64_t length, float* dots) {
  Lanes sums[Tokens * tile_experts] = {};
  for (int64_t column = 0; column < length; column += lanes) {
#pragma GCC unroll 16
    for (int i = 0; i < Tokens * tile_experts; ++i) {
      sums[i] += *reinterpret_cast<const Lanes*>(x + i / tile_experts * length + column) *
                 *reinterpret_cast<const Lanes*>(w + i % tile_experts * length + column);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < Tokens * tile_experts; ++i) {
    float tree[lanes];
    memcpy(tree, &sums[i], sizeof tree);
    for (int width = lanes / 2; width > 0; width /= 2) {
      for (int lane = 0; lane < width; ++lane) tree[lane] += tree[lane + width];
    }
    dots[i] = tree[0];
  }
}

ROUTERLAB_MULTIVERSION void dot_rows(const float* x, int64_t tokens, const float* w, int64_t length, float* dots) {
  int64_t token = 0;
  for (; token + tile_tokens <= tokens; token += tile_tokens) {
    dot_tile<tile_tokens>(x + token * length, w, length, dots + token * tile_experts);
  }
  for (; token < tokens; ++token) dot_tile<1>(x + token * length, w, length, dots + token * tile_experts);
}

int64_t round_up(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

}  // namespace

CpuLogits::CpuLogits(const RouterView& router)
    : experts_(router.spec.experts),
      padded_hidden_(round_up(router.spec.hidden, lanes)),
      weight_(round_up(experts_, tile_experts) * padded_hidden_),
      bias_(experts_) {
  for (int expert = 0; expert < experts_; ++expert) read_row(router.weight, expert, &weight_[expert * padded_hidden_]);
  if (router.bias) read_row(router.bias, 0, bias_.data());
}

void CpuLogits::run(const View& hidden, const View& logits) const {
  const int64_t expert_tiles = round_up(experts_, tile_experts) / tile_experts;
  const int64_t passes = round_up(hidden.rows, pass_tokens) / pass_tokens;
  const bool worth_threads = hidden.rows * experts_ * padded_hidden_ > (1 << 21);
#pragma omp parallel if (worth_threads)
  {
    std::vector<float> x(std::min(hidden.rows, pass_tokens) * padded_hidden_);
    int64_t widened_first = -1;
#pragma omp for schedule(static)
    for (int64_t job = 0; job < passes * expert_tiles; ++job) {
      const int64_t first = job / expert_tiles * pass_tokens;
      const int64_t tokens = std::min(pass_tokens, hidden.rows - first);
      const int64_t first_expert = job % expert_tiles * tile_experts;
      if (first != widened_first) {
        for (int64_t token = 0; token < tokens; ++token) read_row(hidden, first + token, &x[token * padded_hidden_]);
        widened_first = first;
      }
      float dots[pass_tokens * tile_experts];
      dot_rows(x.data(), tokens, &weight_[first_expert * padded_hidden_], padded_hidden_, dots);
      for (int64_t i = 0; i < tokens * tile_experts; ++i) {
        const int64_t expert = first_expert + i % tile_experts;
        if (expert < experts_) write_element(logits, first + i / tile_experts, expert, dots[i] + bias_[expert]);
      }
    }
  }
}

}  // namespace routerlab::kernels
