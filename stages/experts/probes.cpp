// All but one keep the experts as they are, so that nothing is uploaded, prepared or compiled again.
#include "stages/experts/probes.h"

#include <algorithm>
#include <deque>

#include "core/support/random.h"
#include "stages/experts/trial.h"
#include "verify/engine/subject.h"

namespace routerlab::experts {
namespace {

constexpr int64_t few_tokens = 37;  // a prime, as ordinary_tokens is

const ExpertsTrial& own(const Trial& trial) { return dynamic_cast<const ExpertsTrial&>(trial); }
int expert_count(const Trial& trial) { return own(trial).question().bank->all().spec.experts; }

Inputs first_tokens(const Trial& ordinary, int64_t count = few_tokens) {
  return own(ordinary).question().inputs.sample(run_of(0, count, ordinary.tokens()));
}

// `change` is given a token, a column and the ordinary value there.
template <class Change>
Trials with_rows(const Trial& ordinary, Change change) {
  Inputs inputs = first_tokens(ordinary);
  for (int64_t token = 0; token < inputs.tokens(); ++token) {
    for (int64_t column = 0; const float value : inputs.x.floats(token)) {
      write_element(inputs.x.view(), token, column, change(token, column, value));
      ++column;
    }
  }
  return {own(ordinary).with(std::move(inputs))};
}

// Most sums then lie beyond a clamp, on both sides, and a sigmoid's exponential overflows.
Trials large_rows(const Trial& ordinary) {
  return with_rows(ordinary, [](int64_t token, int64_t /*column*/, float value) {
    return std::ldexp(value, 1 + static_cast<int>(token % 5));
  });
}

// These leave little but the biases. A graph's batch is padded with zeros.
Trials small_rows(const Trial& ordinary) {
  return with_rows(ordinary, [](int64_t token, int64_t /*column*/, float value) {
    return token % 4 == 1 ? 0 : std::ldexp(value, -2 - static_cast<int>(token % 5));
  });
}

// Each column is one of few in some row, so that it cannot hide in a long sum.
Trials every_column(const Trial& ordinary) {
  Random random(1);
  return with_rows(ordinary, [&](int64_t token, int64_t column, float /*value*/) {
    return column % few_tokens == token ? (random.below(2) == 0 ? 1.0F : -1.0F) * (4 + 4 * random.uniform()) : 0;
  });
}

// A whole row, its first value, which a sum that runs past the row before would meet, and its last.
Trials non_finite_rows(const Trial& ordinary) {
  const int64_t last = own(ordinary).question().inputs.x.columns() - 1;
  return with_rows(ordinary, [last](int64_t token, int64_t column, float value) {
    const bool is_spoilt = token % 12 == 1 || (token % 12 == 4 && column == 0) || (token % 12 == 7 && column == last);
    return is_spoilt ? std::array{NAN, INFINITY, -INFINITY}[token / 12 % 3] : value;
  });
}

// First the outer experts are idle, and then those between them. The others get long runs.
Trials idle_experts(const Trial& ordinary) {
  const int64_t experts = expert_count(ordinary), top_k = own(ordinary).question().inputs.top_k();
  Trials trials;
  for (const int64_t margin : {1, 0}) {
    const int64_t span = experts - 2 * margin;
    if (span < top_k || experts == top_k) continue;
    Inputs inputs = first_tokens(ordinary, 2 * few_tokens - 1);
    for (int64_t token = 0; token < inputs.tokens(); ++token) {
      for (int64_t slot = 0; int32_t & id : inputs.ids.row<int32_t>(token)) {
        const int64_t place = (token + slot++) % top_k;
        id = static_cast<int32_t>(margin + place * (span - 1) / std::max<int64_t>(top_k - 1, 1));
      }
    }
    trials.push_back(own(ordinary).with(std::move(inputs)));
  }
  return trials;
}

// In one batch, experts get one row fewer than a tile, a whole tile, and one row more.
Trials tile_edges(const Trial& ordinary) {
  constexpr int64_t tokens = 136;
  constexpr size_t most_trials = 4;
  std::deque<int64_t> loads;
  for (const int64_t tile : {8, 16, 32, 48, 64, 128}) loads.insert(loads.end(), {tile - 1, tile, tile + 1});
  Trials trials;
  while (!loads.empty() && trials.size() < most_trials) {
    Inputs inputs = first_tokens(ordinary, tokens);
    int32_t expert = 0;
    for (int64_t slot = 0; slot < inputs.top_k(); ++slot) {
      for (int64_t token = 0; token < tokens; ++expert) {
        // Every slot needs an expert for the rest of its tokens.
        const bool has_spare = expert_count(ordinary) - expert > inputs.top_k() - slot;
        const bool fits = has_spare && !loads.empty() && token + loads.front() <= tokens;
        for (const int64_t end = fits ? token + loads.front() : tokens; token < end; ++token)
          inputs.ids.row<int32_t>(token)[slot] = expert;
        if (fits) loads.pop_front();
      }
    }
    trials.push_back(own(ordinary).with(std::move(inputs)));
  }
  return trials;
}

probes::Attempts in_one_batch(const Subject& subject, Trial& trial) { return {{subject.case_at(trial.tokens())}}; }

// As under expert parallelism. Some tokens have no expert here, and then a whole batch has none.
Trials remote_slots(const Trial& ordinary) {
  Random random(2);
  Inputs some = first_tokens(ordinary), none = some;
  for (int64_t token = 0; token < some.tokens(); ++token) {
    for (int32_t& id : some.ids.row<int32_t>(token)) id = token % 5 == 2 || random.below(2) == 0 ? no_expert : id;
    std::ranges::fill(none.ids.row<int32_t>(token), no_expert);
  }
  return {own(ordinary).with(std::move(some)), own(ordinary).with(std::move(none))};
}

// They do not add up to 1, and each slot in turn outweighs the others.
Trials odd_weights(const Trial& ordinary) {
  Random random(3);
  Inputs inputs = first_tokens(ordinary);
  for (int64_t token = 0; token < inputs.tokens(); ++token) {
    const std::span<float> weights = inputs.weights.row<float>(token);
    for (float& weight : weights) weight = random.below(4) == 0 ? 0 : random.uniform() / 16;
    weights[token % inputs.top_k()] = 1 + 3 * random.uniform();
  }
  return {own(ordinary).with(std::move(inputs))};
}

Trials wide_scales(const Trial& ordinary) {
  if (!own(ordinary).question().bank->all().spec.is_packed()) return {};
  return {own(ordinary).with(first_tokens(ordinary))->with_wide_scales()};
}

}  // namespace

std::vector<probes::Probe> own_probes() {
  using enum FaultKind;
  return {{"large-rows", extremes, large_rows},
          {"small-rows", extremes, small_rows},
          {"every-column", shapes, every_column},
          {"idle-experts", shapes, idle_experts},
          {"tile-edges", shapes, tile_edges, in_one_batch},
          {"routing-weights", weights, odd_weights},
          {"wide-scales", extremes, wide_scales},
          {"remote-slots", invalid_ids, remote_slots},
          {.name = "non-finite", .kind = extremes, .trials = non_finite_rows, .spoils_rows = true}};
}

}  // namespace routerlab::experts
