#include "verify/probes/catalogue.h"

#include <algorithm>

#include "core/support/names.h"

namespace routerlab::probes {
namespace {

int64_t launches_for(int64_t rows, int64_t batch_size) { return (rows + batch_size - 1) / batch_size; }

int64_t input_width(const Subject& subject, const References& trial) {
  const RouterSpec spec = trial.fixture().spec();
  return subject.is_gate() ? spec.experts : std::max<int64_t>(spec.hidden, subject.settings.launch.row_stride);
}

const char* input_name(const Subject& subject) { return subject.is_gate() ? "logits" : "hidden states"; }

// One plain launch, for the caller to vary.
Attempt& add_attempt(Attempts& attempts, const Subject& subject, int64_t batch_size, std::string how = {}) {
  Attempt& attempt = attempts.emplace_back();
  attempt.which = subject.case_at(batch_size);
  attempt.how = std::move(how);
  return attempt;
}

Attempts every_token(const Subject& subject, const References& trial) {
  Attempts attempts;
  for (const int64_t size : subject.telling_sizes())
    add_attempt(attempts, subject, size).launches.count = launches_for(trial.tokens(), size);
  return attempts;
}

Attempts if_it_takes_padding(const Subject& subject, const References& trial) {
  return subject.result.declaration.takes_padding ? every_token(subject, trial) : Attempts();
}

Attempts watching_inputs(const Subject& subject, const References& /*trial*/) {
  Attempts attempts;
  for (const int64_t size : subject.telling_sizes()) add_attempt(attempts, subject, size).launches.watch_inputs = true;
  return attempts;
}

Attempts batch_edges(const Subject& subject, const References& /*trial*/) {
  Attempts attempts;
  for (const int64_t size : sizes_around_powers_of_two(subject.settings.quick ? 32 : 256))
    add_attempt(attempts, subject, size);
  return attempts;
}

Attempts empty_batch(const Subject& subject, const References& /*trial*/) {
  Attempts attempts;
  add_attempt(attempts, subject, 0);
  return attempts;
}

void add_layout(Attempts& attempts, const Subject& subject, int64_t row_gap, int64_t offset, const std::string& how) {
  for (const int64_t size : subject.telling_sizes()) {
    Attempt& attempt = add_attempt(attempts, subject, size, how);
    attempt.which.settings.row_gap = row_gap;
    attempt.which.settings.input_offset = offset;
  }
}

// As when hidden states are padded for a dispatch, or logits are a slice of a wider product.
Attempts wider_rows(const Subject& subject, const References& trial) {
  const int64_t width = input_width(subject, trial);
  const int64_t stride = (width / 256 + 1) * 256;
  Attempts attempts;
  add_layout(attempts, subject, stride - width, 0, fmt::format("with a row stride of {}", stride));
  return attempts;
}

Attempts shifted_rows(const Subject& subject, const References& trial) {
  Attempts attempts;
  for (const int64_t offset : {8, 1}) {
    add_layout(attempts, subject, 0, offset,
               fmt::format("with the {} {} past an aligned address", input_name(subject), counted(offset, "element")));
  }
  add_layout(attempts, subject, 1, 0, fmt::format("with a row stride of {}", input_width(subject, trial) + 1));
  return attempts;
}

// A long batch of dense rows where the tier can take one, and else a few rows that lie far apart.
Attempts past_32_bits(const Subject& subject, const References& trial) {
  constexpr int64_t elements = int64_t{1} << 31;
  const int64_t width = input_width(subject, trial);
  const int64_t first_row = (elements / width / trial.tokens() + 1) * trial.tokens();
  const int64_t dense = first_row + 64;
  Attempts attempts;
  if (subject.on_gpu() && dense <= max_batch_size && subject.takes(dense)) {
    add_attempt(attempts, subject, dense, "past 2^31 elements").launches.first_row = first_row;
    return attempts;
  }
  const int64_t rows = std::max<int64_t>(subject.sizes_near({32}).front(), 8);
  const int64_t stride = (elements / (rows - 2) / 256 + 1) * 256;
  const std::string how = fmt::format("with a row stride of {}, past 2^31 elements", stride);
  add_attempt(attempts, subject, rows, how).which.settings.row_gap = stride - width;
  return attempts;
}

Attempts under(Condition condition, const Subject& subject, const std::string& how) {
  if (!subject.on_gpu()) return {};
  // Kernels that poison a Python tier's outputs would stand between it and the producer.
  const bool poisoned = condition != Condition::late_producer;
  Attempts attempts;
  for (const int64_t size : subject.telling_sizes()) {
    const int64_t count = std::clamp<int64_t>(192 / size, size > 512 ? 2 : 4, subject.settings.quick ? 8 : 24);
    add_attempt(attempts, subject, size, how).launches = {
        .count = count, .condition = condition, .poisoned = poisoned, .watch_guards = false};
  }
  return attempts;
}

Attempts slow_input(const Subject& subject, const References& /*trial*/) {
  return under(Condition::slow_input, subject, fmt::format("with the {} in host memory", input_name(subject)));
}

Attempts slow_weight(const Subject& subject, const References& /*trial*/) {
  return subject.is_gate() ? Attempts() : under(Condition::slow_weight, subject, "with the weight in host memory");
}

Attempts slow_vectors(const Subject& subject, const References& trial) {
  const Router& router = trial.fixture().router;
  const bool has_one =
      (router.bias && !subject.is_gate()) || router.selection_bias || router.expert_scale || router.hash_table;
  return has_one ? under(Condition::slow_vectors, subject, "with the biases and tables in host memory") : Attempts();
}

Attempts host_writer(const Subject& subject, const References& /*trial*/) {
  return under(Condition::host_writer, subject, "beside a kernel that writes to host memory");
}

Attempts late_producer(const Subject& subject, const References& /*trial*/) {
  return under(Condition::late_producer, subject, "behind a PDL producer that signals early and writes late");
}

Attempts early_consumer(const Subject& subject, const References& /*trial*/) {
  return under(Condition::consumer, subject, "as a PDL consumer saw it");
}

Attempts graph_replays(const Subject& subject, const References& /*trial*/) {
  return under(Condition::graph, subject, "replayed from a CUDA graph on new inputs");
}

Attempts overlapping_calls(const Subject& subject, const References& /*trial*/) {
  Attempts attempts = under(Condition::overlap, subject, "when two calls overlap on two streams");
  for (Attempt& attempt : attempts) attempt.launches.count = std::max<int64_t>(attempt.launches.count, 8);
  return attempts;
}

Attempts around_a_rewrite(const Subject& subject, const References& trial) {
  const Router& router = trial.fixture().router;
  if (subject.is_gate() && !router.selection_bias && !router.expert_scale) return {};
  Attempts attempts;
  for (const int64_t size : subject.telling_sizes()) {
    add_attempt(attempts, subject, size, is_rewrite(trial) ? "after its router is rewritten in place" : "")
        .launches.count = launches_for(32, size);
  }
  return attempts;
}

std::string choice_among_equal_scores(const Truth& truth, const Outputs& outputs) {
  for (int64_t row = 0; outputs.ids && row < outputs.rows(); ++row) {
    const auto logits = truth.logits.row(row % truth.logits.tokens());
    const std::vector<int32_t> right = truth.routing(row % truth.logits.tokens()).ids;
    const auto chosen = outputs.ids.row<int32_t>(row).first(right.size());
    const auto taken = std::ranges::find_if(chosen, [&](int32_t id) { return std::ranges::count(right, id) == 0; });
    const auto left = std::ranges::find_if(right, [&](int32_t id) { return std::ranges::count(chosen, id) == 0; });
    if (taken == chosen.end()) continue;
    return fmt::format("of the logits {0:g} and {1:g} it takes {0:g}, since both sigmoids are 1", logits[*taken],
                       logits[*left]);
  }
  return {};
}

using enum FaultKind;

// The first to fail names the kind, so each comes before those that its fault would fail too. A race can spoil any.
// Those that tend to crash come last, and so do the findings, which must not keep a fault from being found.
constexpr Probe probes[] = {
    {"slow-input", races, nullptr, slow_input, true},
    {"slow-weight", races, nullptr, slow_weight, true},
    {"slow-bias", races, nullptr, slow_vectors, true},
    {"host-writer", races, nullptr, host_writer},
    {"late-producer", races, nullptr, late_producer},
    {"early-consumer", races, nullptr, early_consumer},
    {"inputs-unchanged", layout, nullptr, watching_inputs},
    {"batch-edges", shapes, nullptr, batch_edges},
    {"every-expert", shapes, every_expert, every_token},
    {"negative", selection, negative_values, every_token},
    {"groups", selection, group_edges, every_token},
    {"strong-biases", unknown, strong_biases, every_token},
    {"close-biases", precision, close_biases, every_token},
    {"close-logits", precision, close_logits, every_token},
    {"one-hot", precision, one_hot, every_token},
    {"whole-numbers", precision, whole_numbers, every_token},
    {"ties", unknown, ties, every_token},
    {"extremes", extremes, extreme_logits, every_token},
    {"padding", invalid_ids, padding_rows, if_it_takes_padding},
    {"non-finite", invalid_ids, non_finite_rows, every_token},
    {"row-stride", layout, nullptr, wider_rows, true},
    {"graph-replay", graphs, padding_rows, graph_replays},
    {"empty-batch", shapes, nullptr, empty_batch},
    {.name = "large-offsets",
     .kind = shapes,
     .trials = nullptr,
     .attempts = past_32_bits,
     .may_refuse = true,
     .by_default = false},
    {.name = "equal-scores",
     .kind = extremes,
     .trials = saturated_scores,
     .attempts = every_token,
     .look_closer = choice_among_equal_scores},
    {.name = "rewritten-router",
     .kind = graphs,
     .trials = rewritten_router,
     .attempts = around_a_rewrite,
     .is_finding = true},
    {.name = "alignment",
     .kind = layout,
     .trials = nullptr,
     .attempts = shifted_rows,
     .may_refuse = true,
     .is_finding = true},
    {.name = "overlap",
     .kind = races,
     .trials = nullptr,
     .attempts = overlapping_calls,
     .may_refuse = true,
     .is_finding = true},
};

}  // namespace

std::span<const Probe> all_probes() { return probes; }

void require_probe(const std::string& name, std::string_view where) {
  std::vector<std::string> names;
  for (const Probe& probe : probes) names.emplace_back(probe.name);
  if (std::ranges::count(names, name) == 0)
    throw bad_input("there is no probe '{}' for {}: the probes are {}", name, where, join(names, ", "));
}

std::set<std::string> parse_probe_list(std::string_view list, std::string_view flag) {
  std::set<std::string> names;
  for (const std::string& piece : split(list, ',')) {
    const std::string name = lower_case(trimmed(piece));
    if (name != "all" && name != "default") require_probe(name, flag);
    for (const Probe& probe : probes) {
      if (name == probe.name || name == "all" || (name == "default" && probe.by_default)) names.insert(probe.name);
    }
  }
  return names;
}

std::vector<int64_t> sizes_around_powers_of_two(int64_t largest) {
  std::set<int64_t> sizes;
  for (int64_t power = 2; power <= largest; power *= 2) sizes.insert({power - 1, power, power + 1});
  return {sizes.begin(), sizes.end()};
}

}  // namespace routerlab::probes
