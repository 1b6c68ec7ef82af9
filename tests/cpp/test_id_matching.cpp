#include <numeric>

#include "core/support/random.h"
#include "core/tensor/tensors.h"
#include "stages/route/recordings/id_matching.h"
#include "tests/cpp/catch.h"

using namespace routerlab;

namespace {

constexpr int64_t matched_tokens = 400;

// As in a real model, a token keeps about half of its neighbour's experts.
Matrix correlated_routes(Random& random, int experts, int top_k) {
  std::vector<int32_t> order(experts), all;
  std::iota(order.begin(), order.end(), 0);
  for (int64_t token = 0; token < matched_tokens; ++token) {
    for (int slot = 0; slot < top_k; ++slot) {
      if (random.below(2) == 0) std::swap(order[slot], order[random.below(experts)]);
    }
    all.insert(all.end(), order.begin(), order.begin() + top_k);
  }
  return Matrix::from_integers(matched_tokens, top_k, all);
}

// One token in twenty gets another expert.
Matrix with_some_flips(Matrix ids, Random& random, int experts) {
  for (int64_t token = 0; token < ids.rows(); ++token) {
    const auto other = static_cast<int32_t>(random.below(experts));
    const std::span row = ids.row<int32_t>(token);
    if (random.below(20) == 0 && std::ranges::count(row, other) == 0) row.back() = other;
  }
  return ids;
}

}  // namespace

TEST_CASE("flips are never taken for a shift or a renumbering, and do not hide either") {
  const auto [experts, top_k] = GENERATE(std::pair(8, 2), std::pair(32, 8), std::pair(128, 4), std::pair(16, 1));
  const int seed = GENERATE(range(0, 10));
  CAPTURE(experts, top_k, seed);
  Random random(seed, experts);
  const Matrix first = correlated_routes(random, experts, top_k);
  const Matrix second = with_some_flips(first, random, experts);
  CHECK(align_tokens(first, second, matched_tokens, matched_tokens) == Alignment{{0, matched_tokens, 0}});
  CHECK_FALSE(find_renumbering(first, second));
  CHECK_FALSE(find_renumbering(first, correlated_routes(random, experts, top_k)));

  const int64_t lost = 1 + random.below(largest_shift);
  const Matrix late = second.run_of_rows(lost, matched_tokens - lost);
  CHECK(align_tokens(first, late, matched_tokens, late.rows()) == Alignment{{lost, late.rows(), -lost}});
  CHECK(align_tokens(late, first, late.rows(), matched_tokens) == Alignment{{0, late.rows(), lost}});

  Renumbering turned;
  for (int32_t id = 0; id < experts; ++id) turned[id] = (id * 5 + 3) % experts;
  Matrix other_numbers = second;
  renumber(other_numbers, turned);
  const std::optional<Renumbering> back = find_renumbering(first, other_numbers);
  REQUIRE(back);
  renumber(other_numbers, *back);
  CHECK(mismatch(second, other_numbers) < 0.01);
}
