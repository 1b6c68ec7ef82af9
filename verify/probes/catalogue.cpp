#include "verify/probes/catalogue.h"

#include <algorithm>

#include "core/support/names.h"

namespace routerlab::probes {
namespace {

// One plain launch of each variant at each size, for the caller to vary.
Attempts plain(const Subject& subject, const Trial& trial, const std::vector<int64_t>& sizes,
               const std::string& how = {}) {
  Attempts attempts;
  for (const int64_t size : sizes) {
    for (const Case& which : subject.cases_at(trial, size)) {
      if (which.variant.probed && subject.signatures.contains(which.stage)) attempts.push_back({which, {}, how});
    }
  }
  return attempts;
}

const Signature& signature_of(const Subject& subject, const Attempt& attempt) {
  return subject.signatures.at(attempt.which.stage);
}
const TensorSpec& input_of(const Subject& subject, const Attempt& attempt) {
  return *first_input(signature_of(subject, attempt));
}

Attempts with_strided_input(const Subject& subject, const Trial& trial, const std::vector<int64_t>& sizes) {
  Attempts attempts = plain(subject, trial, sizes);
  std::erase_if(attempts, [&](const Attempt& attempt) { return !input_of(subject, attempt).strided; });
  return attempts;
}

void set_stride(Attempt& attempt, const Subject& subject, int64_t stride) {
  attempt.which.settings.row_gap = stride - input_of(subject, attempt).shape.stride;
  attempt.how = fmt::format("with a row stride of {}", stride);
}

Attempts watching_inputs(const Subject& subject, Trial& trial) {
  Attempts attempts = plain(subject, trial, subject.telling_sizes());
  for (Attempt& attempt : attempts) attempt.launches.watch_inputs = true;
  return attempts;
}

Attempts batch_edges(const Subject& subject, Trial& trial) {
  return plain(subject, trial, sizes_around_powers_of_two(subject.settings.quick ? 32 : 256));
}

Attempts empty_batch(const Subject& subject, Trial& trial) { return plain(subject, trial, {0}); }

// As when hidden states are padded for a dispatch, or logits are a slice of a wider product.
Attempts wider_rows(const Subject& subject, Trial& trial) {
  Attempts attempts = with_strided_input(subject, trial, subject.telling_sizes());
  for (Attempt& attempt : attempts)
    set_stride(attempt, subject, (input_of(subject, attempt).shape.stride / 256 + 1) * 256);
  return attempts;
}

Attempts shifted_rows(const Subject& subject, Trial& trial) {
  Attempts attempts;
  for (const int64_t offset : {8, 1, 0}) {
    for (Attempt& attempt : with_strided_input(subject, trial, subject.telling_sizes())) {
      const TensorSpec& input = input_of(subject, attempt);
      attempt.which.settings.input_offset = offset;
      attempt.how = fmt::format("with the {} {} past an aligned address", input.phrase(), counted(offset, "element"));
      if (offset == 0) set_stride(attempt, subject, input.shape.stride + 1);
      attempts.push_back(std::move(attempt));
    }
  }
  return attempts;
}

// A long batch of dense rows where the tier can take one, and else a few rows that lie far apart.
Attempts past_32_bits(const Subject& subject, Trial& trial) {
  constexpr int64_t elements = int64_t{1} << 31;
  const int64_t rows = std::max<int64_t>(subject.sizes_near({32}).front(), 8);
  Attempts attempts = with_strided_input(subject, trial, {rows});
  for (Attempt& attempt : attempts) {
    const int64_t first_row =
        (elements / input_of(subject, attempt).shape.stride / trial.tokens() + 1) * trial.tokens();
    const Case dense = attempt.which.at(first_row + 64);
    if (subject.on_gpu() && subject.stage.per_token && dense.batch_size <= max_batch_size &&
        subject.declines(trial, dense).empty()) {
      attempt.which = dense;
      attempt.launches.first_row = first_row;
      attempt.how = "past 2^31 elements";
      continue;
    }
    set_stride(attempt, subject, (elements / (rows - 2) / 256 + 1) * 256);
    attempt.how += ", past 2^31 elements";
  }
  return attempts;
}

// For the steps that have a tensor of that role.
Attempts under(Condition condition, const Subject& subject, const Trial& trial, const std::string& how,
               std::optional<Role> role = std::nullopt) {
  if (!subject.on_gpu()) return {};
  Attempts attempts = plain(subject, trial, subject.telling_sizes(), how);
  std::erase_if(attempts,
                [&](const Attempt& attempt) { return role && !has_role(signature_of(subject, attempt), *role); });
  for (Attempt& attempt : attempts) {
    const int64_t size = attempt.which.batch_size;
    attempt.launches = {.count = std::clamp<int64_t>(192 / size, size > 512 ? 2 : 4, subject.settings.quick ? 8 : 24),
                        .condition = condition,
                        // Kernels that poison a Python tier's outputs would stand between it and the producer.
                        .poisoned = condition != Condition::late_producer,
                        .watch_guards = false};
  }
  return attempts;
}

Attempts slow_input(const Subject& subject, Trial& trial) {
  Attempts attempts = under(Condition::slow_input, subject, trial, "");
  for (Attempt& attempt : attempts)
    attempt.how = fmt::format("with the {} in host memory", input_of(subject, attempt).phrase());
  return attempts;
}

Attempts slow_weight(const Subject& subject, Trial& trial) {
  return under(Condition::slow_weight, subject, trial, "with the weight in host memory", Role::weight);
}

Attempts slow_vectors(const Subject& subject, Trial& trial) {
  return under(Condition::slow_vectors, subject, trial, "with the biases and tables in host memory", Role::parameter);
}

Attempts host_writer(const Subject& subject, Trial& trial) {
  return under(Condition::host_writer, subject, trial, "beside a kernel that writes to host memory");
}

Attempts late_producer(const Subject& subject, Trial& trial) {
  return under(Condition::late_producer, subject, trial, "behind a PDL producer that signals early and writes late");
}

Attempts early_consumer(const Subject& subject, Trial& trial) {
  return under(Condition::consumer, subject, trial, "as a PDL consumer saw it");
}

Attempts graph_replays(const Subject& subject, Trial& trial) {
  return under(Condition::graph, subject, trial,
               subject.stage.per_token ? "replayed from a CUDA graph on new inputs" : "replayed from a CUDA graph");
}

Attempts overlapping_calls(const Subject& subject, Trial& trial) {
  Attempts attempts = under(Condition::overlap, subject, trial, "when two calls overlap on two streams");
  for (Attempt& attempt : attempts) raise_to<int64_t>(attempt.launches.count, 8);
  return attempts;
}

}  // namespace

Attempts every_token(const Subject& subject, Trial& trial) {
  Attempts attempts = plain(subject, trial, subject.telling_sizes());
  for (Attempt& attempt : attempts)
    attempt.launches.count = (trial.tokens() + attempt.which.batch_size - 1) / attempt.which.batch_size;
  return attempts;
}

// The first to fail names the kind, so each comes before those that its fault would fail too. A race can spoil any.
// Those that tend to crash come last, and so do the findings, which must not keep a fault from being found.
std::vector<Probe> with_common_probes(const std::vector<Probe>& own, const std::vector<Probe>& own_findings) {
  using enum FaultKind;
  std::vector<Probe> all = {
      {"slow-input", races, nullptr, slow_input, true},       {"slow-weight", races, nullptr, slow_weight, true},
      {"slow-bias", races, nullptr, slow_vectors, true},      {"host-writer", races, nullptr, host_writer},
      {"late-producer", races, nullptr, late_producer},       {"early-consumer", races, nullptr, early_consumer},
      {"inputs-unchanged", layout, nullptr, watching_inputs}, {"batch-edges", shapes, nullptr, batch_edges}};
  all.insert(all.end(), own.begin(), own.end());
  all.push_back({"row-stride", layout, nullptr, wider_rows, true});
  all.push_back({"graph-replay", graphs, nullptr, graph_replays});
  all.push_back({"empty-batch", shapes, nullptr, empty_batch});
  all.push_back(
      {.name = "large-offsets", .kind = shapes, .attempts = past_32_bits, .may_refuse = true, .by_default = false});
  all.insert(all.end(), own_findings.begin(), own_findings.end());
  all.push_back(
      {.name = "alignment", .kind = layout, .attempts = shifted_rows, .may_refuse = true, .is_finding = true});
  all.push_back(
      {.name = "overlap", .kind = races, .attempts = overlapping_calls, .may_refuse = true, .is_finding = true});
  return all;
}

void require_probe(const StageJudge& judge, const std::string& name, std::string_view where) {
  std::vector<std::string> names;
  for (const Probe& probe : judge.probes()) names.emplace_back(probe.name);
  if (std::ranges::count(names, name) == 0)
    throw bad_input("there is no probe '{}' for {}: the probes are {}", name, where, join(names, ", "));
}

std::set<std::string> parse_probe_list(const StageJudge& judge, std::string_view list, std::string_view flag) {
  std::set<std::string> names;
  for (const std::string& piece : split(list, ',')) {
    const std::string name = lower_case(trimmed(piece));
    if (name != "all" && name != "default") require_probe(judge, name, flag);
    for (const Probe& probe : judge.probes()) {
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
