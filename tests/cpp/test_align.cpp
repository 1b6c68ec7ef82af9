// The alignment's judge: every engine's form passes, and planted faults are caught and named.
#include <functional>

#include "core/support/random.h"
#include "kernels/align/cpu_align.h"
#include "stages/align/call.h"
#include "stages/align/info.h"
#include "stages/align/judge.h"
#include "stages/align/probes.h"
#include "tests/cpp/catch.h"

namespace routerlab::align {
namespace {

struct Question {
  Shape shape;
  Matrix ids, map;

  Routing routing() const { return {shape, ids, map}; }
  Judgement judge(const Tensors& tables, bool is_own_memory = false, bool strict = false) const {
    return Call(shape, ids, map, "here").judge({.outputs = {tables}, .used_own_memory = is_own_memory}, strict);
  }
  std::string diagnose(const Tensors& tables) const {
    const Judgement judgement = judge(tables);
    return judgement.faults.empty() ? "it passes"
                                    : Call(shape, ids, map, "here").diagnose({.outputs = {tables}}, judgement).sentence;
  }
};

// With ids of -1, and repeats.
Question question_of(const Shape& shape, const ExpertPlacement& placed, int rank, Random& random) {
  Matrix ids(DType::int32, shape.tokens, shape.top_k);
  for (int32_t& id : elements<int32_t>(ids)) id = static_cast<int32_t>(random.below(shape.experts + 1)) - 1;
  return {shape, ids, expert_map_of(placed, rank)};
}

Question any_question(Random& random) {
  const auto up_to = [&](int most) { return static_cast<int>(random.below(most)) + 1; };
  const Shape shape{up_to(40), up_to(8), std::array{1, 3, 8, 16, 48, 64}.at(random.below(6)), random.below(up_to(200))};
  const ExpertPlacement placed{shape.experts, up_to(5), static_cast<Placement>(random.below(2))};
  return question_of(shape, placed, up_to(placed.ranks) - 1, random);
}

Tensors unwritten_tables(const Shape& shape) {
  Tensors tables;
  for (const TensorSpec& spec : offered_tables(shape)) {
    tables[spec.name] = Matrix(DType::int32, spec.shape.rows, 1);
    std::ranges::fill(elements<int32_t>(tables[spec.name]), unwritten_id);
  }
  return tables;
}

std::span<int32_t> writable(Tensors& tables, const char* name) { return elements<int32_t>(tables[name]); }

Tensors our_tables(const Routing& routing) {
  Tensors tables = unwritten_tables(routing.shape);
  const auto table = [&](const char* name) {
    return kernels::AlignTable{writable(tables, name).data(), tables[name].rows()};
  };
  kernels::cpu_align({routing.shape.experts, routing.shape.block_size, routing.local_ids.data()},
                     Matrix::from_integers(routing.shape.tokens, routing.shape.top_k, routing.ids).view(),
                     {table(sorted_token_ids), table(expert_ids), table(block_pid_map), table(token_offs_pad).data,
                      table(num_tokens_post_pad).data});
  return tables;
}

// The bucket of a pair, or nothing to drop it.
using BucketOf = std::function<std::optional<int32_t>(const Routing&, int64_t pair)>;
const std::map<std::string, BucketOf> engine_forms = {
    {"vLLM's, mapped afterwards",
     [](const Routing& it, int64_t pair) { return it.ids[pair] < 0 ? std::nullopt : std::optional(it.ids[pair]); }},
    {"SGLang's", [](const Routing& it, int64_t pair) { return it.expert_of(pair); }},
    {"SGLang's, mapped afterwards", [](const Routing& it, int64_t pair) { return it.ids[pair]; }},
    {"with a last bucket for -1",
     [](const Routing& it, int64_t pair) { return it.expert_of(pair) < 0 ? INT32_MAX : it.expert_of(pair); }}};

// As atomics would: in any order, and with all that follows the used blocks left alone.
Tensors engine_tables(const Routing& routing, const BucketOf& bucket_of, Random& random,
                      const std::function<int64_t(int64_t)>& blocks_for = {}) {
  const Shape& shape = routing.shape;
  std::map<int32_t, std::vector<int32_t>> buckets;
  for (int32_t pair = 0; pair < shape.pairs(); ++pair) {
    if (!bucket_of(routing, pair)) continue;
    std::vector<int32_t>& pairs = buckets[*bucket_of(routing, pair)];
    pairs.insert(pairs.begin() + random.below(std::ssize(pairs) + 1), pair);
  }
  Tensors tables = unwritten_tables(shape);
  tables.erase(token_offs_pad);
  tables.erase(block_pid_map);
  int32_t place = 0;
  for (auto& [bucket, pairs] : buckets) {
    const int32_t expert = routing.expert_of(pairs.front());
    const int64_t blocks = blocks_for ? blocks_for(std::ssize(pairs)) : shape.blocks_for(std::ssize(pairs));
    pairs.resize(blocks * shape.block_size, static_cast<int32_t>(shape.pairs()));
    for (const int32_t pair : pairs) {
      writable(tables, expert_ids)[place / shape.block_size] = expert;
      writable(tables, sorted_token_ids)[place++] = pair;
    }
  }
  writable(tables, num_tokens_post_pad)[0] = place;
  return tables;
}

Question usual_question(int ranks = 1, int rank = 0) {
  Random random(1);
  return question_of({.experts = 12, .top_k = 3, .block_size = 4, .tokens = 50}, {12, ranks}, rank, random);
}

TEST_CASE("our tables and every engine's form pass on 100 seeds", "[align]") {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Random random(seed);
    const Question question = any_question(random);
    CAPTURE(seed);
    const Tensors ours = our_tables(question.routing());
    REQUIRE(question.diagnose(ours) == "it passes");
    REQUIRE(order_of(question.shape, ours).is_stable);
    for (const auto& [form, bucket_of] : engine_forms) {
      CAPTURE(form);
      const Tensors theirs = engine_tables(question.routing(), bucket_of, random);
      const Judgement judgement = question.judge(theirs, false, true);
      REQUIRE((judgement.faults.empty() && judgement.findings.empty()));
      const Order order = order_of(question.shape, theirs);
      REQUIRE(order.is_stable == (order.pairs == order_of(question.shape, ours).pairs));
    }
  }
}

TEST_CASE("no change to one entry that a reader uses goes unseen", "[align]") {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Random random(seed);
    const Question question = any_question(random);
    const Tensors right = our_tables(question.routing());
    for (const char* name : table_names) {
      const int64_t used = name == sorted_token_ids ? entries(right, num_tokens_post_pad)[0] : right[name].rows();
      if (used == 0) continue;
      Tensors wrong = right;
      int32_t& entry = writable(wrong, name)[random.below(used)];
      entry += std::array{-1, 1, question.shape.block_size, INT32_MAX / 2, INT32_MIN / 2}.at(random.below(5));
      // That of the last expert is a finding, which is then a fault.
      CAPTURE(seed, name, entry);
      REQUIRE_FALSE(question.judge(wrong, false, true).faults.empty());
    }
  }
}

TEST_CASE("a misread question is named", "[align]") {
  const auto misread = [](const Question& question, const std::function<void(Routing&)>& change) {
    Routing routing = question.routing();
    change(routing);
    Tensors tables = our_tables(routing);
    return question.diagnose(tables);
  };
  const auto ids_as = [](int32_t from, int32_t to) {
    return [=](Routing& it) { std::ranges::replace(it.ids, from, to); };
  };
  const Question whole = usual_question();
  const Question part = usual_question(3, 1);
  CHECK_THAT(misread(whole, ids_as(-1, 11)), ContainsSubstring("wraps round"));
  CHECK_THAT(misread(whole, ids_as(-1, 0)), ContainsSubstring("taken for expert 0"));
  CHECK_THAT(misread(whole, ids_as(11, -1)), ContainsSubstring("last expert's pairs"));
  CHECK_THAT(misread(whole, [](Routing& it) { it.shape.block_size = 16; }), ContainsSubstring("blocks of 16"));
  CHECK_THAT(misread(whole, [](Routing& it) { std::fill(it.ids.begin() + 64, it.ids.end(), -1); }),
             ContainsSubstring("first 64"));
  CHECK_THAT(misread(part, [&](Routing& it) { it = whole.routing(); }), ContainsSubstring("ignores expert_map"));
  CHECK_THAT(misread(part,
                     [](Routing& it) {
                       for (int32_t& id : it.local_ids) id += id < 0 ? 0 : 4;
                     }),
             ContainsSubstring("global id"));
  CHECK_THAT(misread(part, [](Routing& it) { std::ranges::replace(it.local_ids, -1, 0); }),
             ContainsSubstring("local expert 0"));
}

TEST_CASE("a table of the wrong form is named", "[align]") {
  const Question question = usual_question();
  const auto changed = [&](const char* name, const std::function<int32_t(int32_t)>& change) {
    Tensors tables = our_tables(question.routing());
    for (int32_t& entry : writable(tables, name)) entry = change(entry);
    return question.diagnose(tables);
  };
  const auto padded_with = [&](int32_t value) {
    return changed(sorted_token_ids, [&](int32_t pair) { return pair == 150 ? value : pair; });
  };
  CHECK_THAT(padded_with(0), ContainsSubstring("with 0,"));
  CHECK_THAT(padded_with(-1), ContainsSubstring("with -1,"));
  CHECK_THAT(padded_with(50), ContainsSubstring("with M,"));
  CHECK_THAT(padded_with(149), ContainsSubstring("with M k - 1,"));
  CHECK_THAT(padded_with(unwritten_id), ContainsSubstring("does not write the padding"));
  CHECK_THAT(changed(sorted_token_ids, [](int32_t pair) { return pair / 3; }), ContainsSubstring("holds tokens"));
  CHECK_THAT(changed(expert_ids, [](int32_t expert) { return expert < 0 ? expert : expert + 1; }),
             ContainsSubstring("plus 1"));
  CHECK_THAT(changed(num_tokens_post_pad, [](int32_t places) { return places / 4; }),
             ContainsSubstring("counts blocks"));
  const auto routed = static_cast<int32_t>(150 - std::ranges::count(question.routing().ids, -1));
  CHECK_THAT(changed(num_tokens_post_pad, [&](int32_t /*places*/) { return routed; }),
             ContainsSubstring("leaves out the padding"));
  CHECK_THAT(changed(token_offs_pad, [](int32_t blocks) { return blocks * 4; }), ContainsSubstring("counts places"));
  CHECK_THAT(changed(block_pid_map, [](int32_t it) { return it < 0 ? it : it % 65536 * 65536 + it / 65536; }),
             ContainsSubstring("upper half"));
  CHECK_THAT(changed(block_pid_map, [](int32_t it) { return it < 0 ? it : it + 65536; }), ContainsSubstring("from 0"));

  Random random(0);
  const auto rounded = [&](const std::function<int64_t(int64_t)>& blocks_for) {
    const BucketOf& form = engine_forms.at("vLLM's, mapped afterwards");
    return question.diagnose(engine_tables(question.routing(), form, random, blocks_for));
  };
  CHECK_THAT(rounded([](int64_t count) { return count / 4; }), ContainsSubstring("down to whole blocks"));
  CHECK_THAT(rounded([](int64_t count) { return count / 4 + 1; }), ContainsSubstring("one too many"));
}

TEST_CASE("what a reader depends on is judged", "[align]") {
  const Question question{{.experts = 3, .top_k = 1, .block_size = 2, .tokens = 5},
                          Matrix::from_integers(5, 1, std::vector{2, 0, -1, 0, -1})};
  const auto column = [](const std::vector<int32_t>& values) {
    return Matrix::from_integers(std::ssize(values), 1, values);
  };
  const auto fault = [&](const std::vector<int32_t>& pairs, const std::vector<int32_t>& owners, int32_t places) {
    return table_fault(
        question.routing(),
        {{sorted_token_ids, column(pairs)}, {expert_ids, column(owners)}, {num_tokens_post_pad, column({places})}});
  };
  CHECK(fault({3, 1, 0, 5}, {0, 2}, 4).empty());
  CHECK(fault({2, 4, 1, 3, 0, 5, 0, 0}, {-1, 0, 2}, 6).empty());
  CHECK_THAT(fault({1, 3, 5, 0}, {0, 2}, 4), ContainsSubstring("follows padding"));
  CHECK_THAT(fault({1, 5, 3, 5, 0, 5}, {0, 0, 2}, 6), ContainsSubstring("follows padding"));
  CHECK_THAT(fault({0, 5, 1, 3}, {2, 0}, 4), ContainsSubstring("must rise"));
  CHECK_THAT(fault({2, 5, 1, 3, 0, 5}, {-1, 0, 2}, 6), ContainsSubstring("token 4, slot 0 is lost"));
  CHECK_THAT(fault({1, 1, 0, 5}, {0, 2}, 4), ContainsSubstring("doubled"));
  CHECK_THAT(fault({1, 3, 0, 5}, {0, 2}, 6), ContainsSubstring("pass the end"));
  CHECK_THAT(fault({1, 3, 0, 5, 5, 5}, {0, 2, -1}, 6), ContainsSubstring("only padding"));
  CHECK_THAT(table_fault(question.routing(), {{expert_ids, column({0, 2})}}),
             ContainsSubstring("did not return sorted_token_ids"));
  CHECK_THAT(table_fault(question.routing(), {{block_pid_map, column({0, 2})}}), ContainsSubstring("reads 4 entries"));
  CHECK(table_fault(question.routing(), {{block_pid_map, column({0, 2, -1, -1, unwritten_id})}}).empty());
}

TEST_CASE("unused blocks may hold -1 or be left alone", "[align]") {
  const auto filled = [](const Question& question, int32_t filler) {
    Tensors tables = our_tables(question.routing());
    std::ranges::replace(writable(tables, expert_ids), -1, filler);
    return tables;
  };
  const Question first = usual_question(3, 0);
  CHECK(first.judge(filled(first, unwritten_id)).faults.empty());
  CHECK(first.diagnose(filled(first, 0)) == "Unused blocks are marked as expert 0's, and not with -1.");
  CHECK(first.judge(filled(first, 0), true).faults.contains(checks::unused));
  CHECK(first.judge(filled(first, 3)).faults.contains(checks::unused));

  // vLLM's wrapper looks -1 up in the map.
  const Question last = usual_question(3, 2);
  CHECK(last.judge(filled(last, 3)).faults.empty());
  CHECK(last.judge(filled(last, 3)).findings.size() == 1);
  CHECK(last.judge(filled(last, 3), false, true).faults.contains(checks::unused));

  // A buffer that is kept between calls holds the blocks of earlier ones.
  Tensors stale = filled(first, 1);
  writable(stale, expert_ids).back() = 2;
  CHECK(first.judge(stale, true).faults.empty());
  CHECK(first.judge(stale, false).faults.contains(checks::unused));
}

TEST_CASE("a probe's ids have the counts that were asked for, and no repeats", "[align]") {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Random random(seed);
    std::vector<int64_t> counts(1 + random.below(20));
    for (int64_t& count : counts) count = 1 + random.below(9);
    const int64_t top_k = 1 + random.below(std::ssize(counts));
    const Matrix ids = ids_with_counts(counts, top_k);
    CAPTURE(seed);
    REQUIRE_FALSE(first_repeat(ids));
    REQUIRE(std::ranges::count(elements<int32_t>(ids), no_expert) == 0);
    for (int32_t expert = 0; expert < std::ssize(counts); ++expert) {
      const int64_t count = std::ranges::count(elements<int32_t>(ids), expert);
      REQUIRE(count >= counts[expert]);
      if (std::ranges::count(elements<int32_t>(ids), expert + 1) < ids.rows() && expert + 1 < std::ssize(counts))
        REQUIRE(count == counts[expert]);
    }
  }
}

}  // namespace
}  // namespace routerlab::align
