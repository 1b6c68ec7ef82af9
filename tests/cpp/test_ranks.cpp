// Ranks as processes: who is blamed for a failure, and the judge of an exchange.
#include "runtime/client/ranks/blame.h"
#include "runtime/client/ranks/link.h"
#include "stages/layer/ranks/arrivals.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/layouts.h"

namespace routerlab::testing {
namespace {

TEST_CASE("the rank that fails first is blamed, and not those that it drags down", "[ranks]") {
  using enum RankOutcome::Kind;
  const auto blamed = [](const std::vector<RankOutcome>& outcomes) { return blame(outcomes, 10); };
  CHECK(blamed({{raised, 0.1, "reset"}, {died, 0.2, "signal 9"}, {waiting}}) == "rank 1 died: signal 9");
  CHECK(blamed({{waiting}, {raised, 0.3, "reset"}, {raised, 0.2, "own"}}) == "rank 2 failed: own");
  CHECK(blamed({{raised, 0.1, "same"}, {returned}, {raised, 0.2, "same"}}) == "ranks 0, 2 failed: same");
  // Gloo raises when it has waited long enough, and NCCL ends its process.
  CHECK(blamed({{raised, 5.1, "gave up"}, {hung, 10, "silent"}, {died, 5.2, "abort"}}) == "rank 1 hung: silent");
  CHECK(blamed({{returned}, {raised, 5.1, "gave up"}}) ==
        "rank 0 returned while others still waited, and rank 1 failed: gave up");
}

TEST_CASE("a rank's worker has the GPU of its local rank first, and sees the others", "[ranks]") {
  constexpr const char* name = "CUDA_VISIBLE_DEVICES";
  const std::optional<std::string> earlier = std::getenv(name) ? std::optional(std::getenv(name)) : std::nullopt;
  const auto gpus_of = [](int rank) { return RankPlace{rank, 4, rank}.worker().variables.at(name); };
  unsetenv(name);
  CHECK(gpus_of(0) == "0,1,2,3");
  CHECK(gpus_of(2) == "2,3,0,1");
  setenv(name, "7,GPU-ab,5", 1);
  CHECK(gpus_of(1) == "GPU-ab,5,7");
  CHECK(gpus_of(3).empty());
  earlier ? setenv(name, earlier->c_str(), 1) : unsetenv(name);
}

// A right exchange of a batch that repeats its tokens. Rows arrive in a random order, and twins get unlike results.
struct HonestExchange {
  explicit HonestExchange(uint64_t seed) : random(seed) {
    placed = {pick(random, {1, 7, 32}), pick(random, {1, 2, 3, 8}),
              pick(random, {Placement::contiguous, Placement::round_robin})};
    const int hidden = pick(random, {1, 24});
    const LayoutShape shape{placed, 0, 9, pick(random, {1, 2, 4}), {float_types.at(random.below(3)), hidden, hidden}};
    const int64_t tokens = pick(random, {0, 1, 9, 23});
    batch = {placed.experts, wrapped_rows(random_ids(shape, random), 0, tokens),
             wrapped_rows(random_floats(shape, LayoutBuffer::weights, random), 0, tokens),
             wrapped_rows(random_floats(shape, LayoutBuffer::hidden, random), 0, tokens)};
    shares = deal_tokens(tokens, placed.ranks, 1 + static_cast<int>(random.below(placed.ranks)));
    Matrix all = Matrix(shape.rows.dtype, tokens * shape.top_k, hidden);
    for (int64_t pair = 0; pair < all.rows(); ++pair) {
      const float twist = seed % 2 == 0 ? 1 : 1 + random.uniform() / 64;
      for (int column = 0; column < hidden; ++column)
        write_element(all.view(), pair, column, twist * batch.hidden.floats(pair / shape.top_k)[column]);
    }
    std::vector<int32_t> places(all.rows());
    for (int32_t pair = 0; pair < all.rows(); ++pair)
      places[pair] = elements<int32_t>(batch.ids)[pair] == no_expert ? -1 : pair;
    out = Matrix(shape.rows.dtype, tokens, hidden);
    kernels::cpu_combine(all.view(), places.data(), batch.weights.view(), out.view());
    Matrix by_token(shape.rows.dtype, tokens, int64_t{shape.top_k} * hidden);
    std::ranges::copy(all.bytes(), by_token.bytes().begin());
    for (int rank = 0; rank < placed.ranks; ++rank) {
      orders.push_back(shuffled_tokens_of(rank));
      slot_rows.push_back(gather_rows(by_token, orders.back()));
    }
  }

  std::vector<int64_t> shuffled_tokens_of(int rank) {
    std::vector<int64_t> order;
    for (int64_t token = 0; token < batch.ids.rows(); ++token) {
      const auto is_here = [&](int32_t id) { return RankExperts(placed, rank).holds(id); };
      if (std::ranges::any_of(batch.ids.row<int32_t>(token), is_here))
        order.insert(order.begin() + random.below(std::ssize(order) + 1), token);
    }
    return order;
  }

  layer::Receipt arrive(int rank, const std::vector<int64_t>& order) const {
    RoutedTokens got{0, gather_rows(batch.ids, order), gather_rows(batch.weights, order),
                     gather_rows(batch.hidden, order)};
    for (int32_t& id : elements<int32_t>(got.ids)) id = RankExperts(placed, rank).local_id(id);
    return layer::judge_arrivals(batch, placed, rank, got);
  }

  Random random;
  ExpertPlacement placed;
  RoutedTokens batch;
  std::vector<TokenShare> shares;
  std::vector<std::vector<int64_t>> orders;
  std::vector<Matrix> slot_rows;
  Matrix out;
};

TEST_CASE("an exchange passes in any order, and fails for a row too few, a row too many or a wrong sum", "[ranks]") {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    HonestExchange honest(seed);
    std::vector<layer::Receipt> arrivals;
    for (int rank = 0; std::vector<int64_t> order : honest.orders) {
      REQUIRE(arrivals.emplace_back(honest.arrive(rank, order)).fault.empty());
      CHECK(std::ranges::is_permutation(arrivals.back().tokens, order));
      if (!order.empty()) {
        CHECK(honest.arrive(rank, {order.begin() + 1, order.end()}).fault.find("never arrived") != std::string::npos);
        order.push_back(order.front());
        CHECK(honest.arrive(rank, order).fault.ends_with("arrived twice"));
      }
      ++rank;
    }
    const auto faulty_ranks = [&] {
      const layer::Contributions given{arrivals, honest.slot_rows, true};
      const auto faults = layer::judge_sums(honest.batch, honest.shares, given, honest.out, DType::fp32).faults;
      std::vector<int64_t> ranks = run_of(0, std::ssize(faults));
      std::erase_if(ranks, [&](int64_t rank) { return faults[rank].empty(); });
      return ranks;
    };
    CHECK(faulty_ranks().empty());
    if (honest.out.rows() == 0) continue;
    const auto owner = std::ranges::find_if(honest.shares, [](const TokenShare& share) { return share.count > 0; });
    const float right = honest.out.floats(0)[0];
    write_element(honest.out.view(), 0, 0, right * 1.02F + std::copysign(seed % 2 == 0 ? 0.01F : 50.0F, right));
    CHECK(faulty_ranks() == std::vector<int64_t>{owner - honest.shares.begin()});
  }
}

}  // namespace
}  // namespace routerlab::testing
