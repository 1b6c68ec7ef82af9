// The full gate, with loops in place of a warp's lanes.
#include <algorithm>
#include <array>

#include "kernels/common/multiversion.h"
#include "kernels/route/cpu/cpu_kernels.h"
#include "kernels/route/gate/full_gate.h"

namespace routerlab::kernels {
namespace {

struct LoopLanes {
  template <class Work>
  static void each(int count, Work work) {
    for (int i = 0; i < count; ++i) work(i);
  }

  template <class Element, class Value>
  static void fill(Element* array, int count, Value value) {
    for (int i = 0; i < count; ++i) array[i] = value(i);
  }

  static int first_largest(const uint32_t* keys, int count) {
    const uint32_t best = largest(count, [&](int i) { return keys[i]; });
    return static_cast<int>(std::find(keys, keys + count, best) - keys);
  }

  template <class Key>
  static uint32_t largest(int count, Key key) {
    uint32_t found = 0;
    for (int i = 0; i < count; ++i) found = std::max(found, key(i));
    return found;
  }

  template <class Term>
  static float sum(int count, Term term) {
    constexpr int lanes = 32;
    std::array<float, lanes> sums{};
    for (int i = 0; i < count; ++i) sums[i % lanes] += term(i);
    for (int step = 1; step < lanes; step *= 2) {
      for (int lane = 0; lane < lanes; lane += 2 * step) sums[lane] += sums[lane + step];
    }
    return sums[0];
  }
};

[[gnu::flatten]] ROUTERLAB_MULTIVERSION void gate_token(const RouterView& router, const View& logits,
                                                        const TokenInputs& tokens, int64_t token, int32_t* ids,
                                                        float* weights) {
  FullGateMemory memory;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  read_row(logits, token, memory.values);
  FullGate<LoopLanes>(router, memory).route(tokens, token, ids, weights);
}

}  // namespace

void cpu_gate(const RouterView& router, const View& logits, const TokenInputs& tokens, const View& ids,
              const View& weights) {
  // A static schedule needs no shared counter, which small batches would pay for.
#pragma omp parallel for schedule(static) if (logits.rows * router.spec.experts > (1 << 15))
  for (int64_t token = 0; token < logits.rows; ++token) {
    gate_token(router, logits, tokens, token, ids.row<int32_t>(token), weights.row<float>(token));
  }
}

}  // namespace routerlab::kernels
