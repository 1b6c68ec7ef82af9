// Placements, the reference's tables, and the CPU's kernels against them.
#include "stages/layout/judge.h"
#include "stages/layout/reference.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/layouts.h"

namespace routerlab::testing {
namespace {

using enum LayoutBuffer;
using Integers = std::vector<int32_t>;

Integers integers(const Matrix& table) {
  const Matrix wide = table.as_int32();
  return {elements<int32_t>(wide).begin(), elements<int32_t>(wide).end()};
}

TEST_CASE("the reference gives the tables of the manual's example", "[layout]") {
  const Matrix chosen = Matrix::from_integers(3, 2, Integers{4, 0, -1, 3, 0, 1});
  const Matrix scales = Matrix::from_floats(DType::fp32, 3, 2, std::vector{0.6F, 0.4F, 0.3F, 0.7F, 0.9F, 0.1F});
  const LayoutMatrices tables = reference_layout({{5, 2, Placement::contiguous}, 1, 3, 2}, chosen, scales);
  CHECK(integers(tables[histogram]) == Integers{2, 1, 0, 1, 1});
  CHECK(integers(tables[offsets]) == Integers{0, 2, 3, 3, 4, 5});
  CHECK(integers(tables[gather]) == Integers{1, 4, 5, 3, 0, -1});
  CHECK(integers(tables[scatter]) == Integers{4, 0, -1, 3, 1, 2});
  CHECK(tables[gate_scales].floats() == std::vector{0.4F, 0.9F, 0.1F, 0.7F, 0.6F, 0.0F});
  CHECK(integers(tables[token_in_rank]) == Integers{1, 1, 0, 1, 1, 0});
  CHECK(integers(tables[tokens_per_rank]) == Integers{2, 2});
  CHECK(integers(tables[expert_map]) == Integers{-1, -1, -1, 0, 1});

  const LayoutMatrices dealt = reference_layout({{5, 2, Placement::round_robin}, 1, 3, 2}, chosen, scales);
  CHECK(integers(dealt[token_in_rank]) == Integers{1, 0, 0, 1, 1, 1});
  CHECK(integers(dealt[expert_map]) == Integers{-1, 0, -1, 1, -1});
}

TEST_CASE("the kernels' local ids are right for every number of ranks", "[layout]") {
  int wrong = 0;
  for (int ranks = 1; ranks <= max_ranks; ++ranks) {
    for (const int experts : {1, 40, max_experts - 1, max_experts}) {
      for (const Placement placement : {Placement::contiguous, Placement::round_robin}) {
        const ExpertPlacement placed{experts, ranks, placement};
        const std::vector<Integers> held = experts_by_rank(placed);
        for (const int rank : {0, ranks / 2, ranks - 1}) {
          const RankExperts own(placed, rank);
          Integers found;
          for (int32_t id = -2; id < experts + 2; ++id) {
            if (!own.holds(id)) continue;
            wrong += own.local_id(id) != std::ssize(found) || own.global_id(own.local_id(id)) != id ? 1 : 0;
            found.push_back(id);
          }
          wrong += found != held[rank] || own.holds(INT32_MAX) || own.holds(INT32_MIN) ? 1 : 0;
        }
      }
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("the CPU's layout and dispatch agree with the reference", "[layout]") {
  Random random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const LayoutShape shape = random_layout_shape(random, pick(random, {0, 1, 2, 17, 40}));
    INFO(describe(shape));
    LayoutMatrices held = random_layout(shape, random);
    const LayoutMatrices wanted = reference_layout(shape, held[ids], held[weights]);
    REQUIRE(table_fault(wanted, held).empty());
    REQUIRE(token_fault(shape, wanted, held).empty());
    held[hidden] = random_floats(shape, hidden, random);
    run_on_cpu(LayoutStep::dispatch, shape, held);
    REQUIRE(packing_fault(shape, held, held).empty());
    REQUIRE(padding_fault(shape, held, held).empty());
  }
}

TEST_CASE("one flipped bit in any table is found, and the table named", "[layout]") {
  Random random(2);
  for (int trial = 0; trial < 200; ++trial) {
    const LayoutShape shape = random_layout_shape(random, 5);
    const LayoutMatrices wanted = random_layout(shape, random);
    LayoutMatrices got = wanted;
    const LayoutBuffer table = outputs_of(LayoutStep::layout)[trial % 8];
    got[table].bytes()[random.below(std::ssize(got[table].bytes()))] ^= std::byte{1} << random.below(8);
    INFO(describe(shape) << "; " << token_fault(shape, wanted, got));
    REQUIRE(table_fault(wanted, got).starts_with(name_of(table) + "["));
  }
}

TEST_CASE("rows are padded as each back end and type needs", "[layout]") {
  CHECK(padded_hidden(Backend::deepep_ht, 2880, 2) == 3072);
  CHECK(padded_hidden(Backend::deepep_ht, 2880, 4) == 2944);
  CHECK(padded_hidden(Backend::deepep_ht, 2816, 2) == 2816);
  CHECK(padded_hidden(Backend::deepep_ht, 2816, 1) == 3072);
  CHECK(padded_hidden(Backend::deepep_ll, 1024, 2) == 2048);
  CHECK(padded_hidden(Backend::deepep_ll, 7168, 2) == 7168);
  CHECK_FALSE(padded_hidden(Backend::deepep_ll, 8193, 2).has_value());
  CHECK(padded_hidden(Backend::multiple_of_128, 2880, 2) == 2944);
  CHECK(padded_hidden(Backend::multiple_of_256, 2880, 2) == 3072);
}

}  // namespace
}  // namespace routerlab::testing
