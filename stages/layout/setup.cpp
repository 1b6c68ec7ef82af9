#include "stages/layout/setup.h"

#include "core/support/names.h"
#include "stages/layout/load.h"
#include "stages/layout/routed_tokens.h"

namespace routerlab {
namespace {

constexpr int64_t max_routed_pairs = int64_t{1} << 27;
constexpr int64_t max_table_elements = int64_t{1} << 27;  // M x R
// M x k x H. A round trip is followed on the host, so it is kept small unless sizes are asked for.
constexpr int64_t max_exchange_elements = int64_t{1} << 27;
constexpr int64_t usual_round_trip_elements = int64_t{1} << 23;

std::vector<Padding> paddings_of(const RouterSpec& spec, const std::vector<int64_t>& ranks) {
  std::vector<Padding> paddings;
  for (const Backend backend :
       {Backend::deepep_ht, Backend::deepep_ll, Backend::multiple_of_128, Backend::multiple_of_256}) {
    for (const int bytes : {1, 2, 4}) {
      if (spec.hidden > 0)
        paddings.push_back(
            {backend, bytes, padded_hidden(backend, spec.hidden, bytes), backend_obstacle(backend, spec, ranks)});
    }
  }
  return paddings;
}

}  // namespace

Parallelism chosen_parallelism(const RouterSpec& spec, const StageRequest& request) {
  Parallelism chosen{.ranks = parse_number_list(request.flag("--ep", "8"), 1, max_ranks, "--ep")};
  if (const std::string text = request.flag("--dp"); !text.empty()) {
    const int64_t ranks = parse_integer(text).value_or(0);
    if (ranks < 1 || ranks > chosen.ranks.back()) {
      throw bad_input("--dp is '{}': it is how many of the ranks of --ep hold tokens, so from 1 to {}", text,
                      chosen.ranks.back());
    }
    chosen.data_ranks = static_cast<int>(ranks);
  }
  chosen.placements = chosen_placements(request);
  chosen.backend = parse_name<Backend>(join(split(request.flag("--backend", "deepep-ht"), '_'), "-"), "--backend");
  const std::string type = request.flag("--activation-dtype");
  chosen.activation_dtype = type.empty() ? spec.input_dtype : parse_float_dtype(type, "--activation-dtype");
  const std::optional<int> padded =
      padded_hidden(chosen.backend, spec.hidden, static_cast<int>(size_of(chosen.activation_dtype)));
  if (!padded)
    throw bad_input("H = {} is too wide for {}. Choose another --backend", spec.hidden, backend_rule(chosen.backend));
  if (spec.hidden > 0) chosen.padded_hidden = *padded;
  return chosen;
}

LayoutSetup::LayoutSetup(FixtureSource given, const StageRequest& asked) : Setup(std::move(given), asked) {
  const RouterSpec& spec = source.outline.spec;
  run_ = {.routing = chosen_routing(source, request),
          .parallelism = chosen_parallelism(spec, request),
          .pdl = request.pdl,
          .strict = request.strict};
  run_.paddings = paddings_of(spec, run_.parallelism.ranks);
  const int64_t most =
      request.verifying && !request.has_batch_sizes ? usual_round_trip_elements : max_exchange_elements;
  plan_ = {.parallelism = run_.parallelism,
           .rows = {run_.parallelism.activation_dtype, spec.hidden, run_.parallelism.padded_hidden},
           .steps = {LayoutStep::layout, LayoutStep::dispatch, LayoutStep::combine},
           .largest_exchange = most / spec.rule.top_k / std::max(run_.parallelism.padded_hidden, 1),
           .verifying = request.verifying,
           .strict = request.strict};
  // To verify, the stage's own name stands for all of its steps.
  if (request.step && !(request.verifying && request.step == "layout"))
    plan_.steps = {parse_name<LayoutStep>(*request.step, "--stage")};
}

int64_t LayoutSetup::largest_batch() const {
  return std::min<int64_t>(max_batch_size, max_table_elements / run_.parallelism.ranks.back());
}

std::vector<int64_t> LayoutSetup::usual_batch_sizes() const {
  using Sizes = std::vector<int64_t>;
  if (!request.verifying) return request.quick ? Sizes{1, 16, 128} : Sizes{1, 8, 32, 128, 512, 2048, 8192};
  return request.quick ? Sizes{0, 1, 33, 1001} : Sizes{0, 1, 7, 33, 128, 1001, 4099, 20011};
}

// The load is that of every token. The checks need no more than their largest batch.
int64_t LayoutSetup::tokens(int64_t /*usual*/) const {
  int64_t count = std::min(source.outline.tokens, request.tokens.value_or(max_file_tokens));
  if (request.verifying) count = std::min(count, std::max(ordinary_tokens, batch_sizes.back()));
  const int64_t most = max_routed_pairs / source.outline.spec.rule.top_k;
  if (count > most)
    throw bad_input("{} has too many tokens for a load report: give --tokens {} or fewer", source.outline.name, most);
  return count;
}

std::shared_ptr<Trial> LayoutSetup::trial(const ReadTokens& read, int64_t /*first*/, int64_t count) {
  const std::string recording = recording_in(run_.routing);
  run_.tokens = count;
  run_.batch_sizes = run_.exchange_sizes = batch_sizes;
  std::erase_if(run_.exchange_sizes, [&](int64_t size) { return !plan_.moves_rows(size); });
  const int64_t rows_kept = std::max(ordinary_tokens, run_.exchange_sizes.empty() ? 0 : run_.exchange_sizes.back());
  RoutedTokens routed = route_tokens(read, source.outline.spec, count, recording, rows_kept, plan_.rows);
  run_.routing_faults = settle_routing(routed, source.outline.spec);
  if (!request.verifying) run_.load = measure_load(routed, run_.parallelism, batch_sizes);
  return std::make_shared<LayoutTrial>(std::move(routed), plan_, recall_from(read, recording));
}

std::optional<TierOutcome> LayoutSetup::objection() const {
  if (run_.routing_faults.empty()) return std::nullopt;
  return TierOutcome{run_.routing, "layout", Device::recording, true, Verdict::fail, join(run_.routing_faults, "; ")};
}

}  // namespace routerlab
