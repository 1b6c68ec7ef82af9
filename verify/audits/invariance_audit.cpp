#include "verify/audits/invariance_audit.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "core/support/names.h"
#include "core/support/progress.h"
#include "stages/route/judge/bounds.h"
#include "stages/route/judge/reference_routing.h"
#include "stages/route/judge/weight_bias.h"
#include "verify/engine/triage.h"
#include "verify/probes/catalogue.h"

namespace routerlab {
namespace {

constexpr int64_t last_dense_size = 300;
constexpr int64_t last_power_of_two = 8192;
constexpr int64_t strangers = 8;  // rows unlike any token, to put beside the tokens

// So that even the smallest batch holds the tokens that are likeliest to flip.
std::vector<int64_t> by_rising_margin(const References& references) {
  std::vector<int64_t> tokens = references.tokens_with_answers();
  const Truth truth = references.from_hidden_states();
  std::vector<double> margins(references.tokens());
#pragma omp parallel for
  for (const int64_t token : tokens) margins[token] = routing_margin(truth.router, truth.routing(token));
  std::ranges::stable_sort(tokens, {}, [&](int64_t token) { return margins[token]; });
  return tokens;
}

// Those whose experts some change of each logit by up to `shift` would alter.
int64_t count_tokens_at_risk(const Truth& truth, double shift) {
  if (shift == 0 || truth.router.hash_table) return 0;
  const Declaration plain;
  int64_t at_risk = 0;
#pragma omp parallel for reduction(+ : at_risk)
  for (int64_t token = 0; token < truth.logits.tokens(); ++token) {
    std::vector<Interval> logits;
    for (const double logit : truth.logits.row(token)) logits.push_back({logit - shift, logit + shift});
    const TokenRouting exact = truth.routing(token);
    at_risk += TokenBounds(truth.router, {}, plain, std::move(logits)).forces(exact.ids, exact.kept_groups) ? 0 : 1;
  }
  return at_risk;
}

// The last rows become zeros, and tokens up to 128 times as loud.
void make_strangers(Matrix& rows) {
  for (int64_t i = 0; rows && i < strangers; ++i) {
    const int64_t row = rows.rows() - strangers + i;
    const std::vector<float> values = rows.floats(row);
    const float gain = i == 0 ? 0.0F : static_cast<float>(1 << i);
    for (int64_t column = 0; column < rows.columns(); ++column)
      write_element(rows.view(), row, column, std::clamp(values[column] * gain, -1024.0F, 1024.0F));
  }
}

void add_to_histogram(std::vector<int64_t>& histogram, const Outputs& outputs, const Outputs& first, DType type) {
  if (!outputs.logits || !first.logits) return;
  for (int64_t row = 0; row < outputs.rows(); ++row) {
    const std::vector<float> ours = outputs.logits.floats(row);
    const std::vector<float> theirs = first.logits.floats(row);
    for (size_t expert = 0; expert < ours.size(); ++expert) {
      if (std::isnan(ours[expert]) || std::isnan(theirs[expert])) continue;
      const size_t bin = std::bit_width(static_cast<uint64_t>(ulp_distance(type, ours[expert], theirs[expert])));
      if (bin >= histogram.size()) histogram.resize(bin + 1);
      ++histogram[bin];
    }
  }
}

class Auditor {
 public:
  // The worker holds the tokens of `ordered`, and then the strangers. `numbers` gives each its number in the fixture.
  Auditor(Subject& subject, References& ordered, const std::vector<int64_t>& numbers)
      : subject_(subject), ordered_(ordered), numbers_(numbers) {}

  void audit() {
    try {
      sort_into_classes();
      if (subject_.on_gpu()) name_kernels();
      for (const int64_t size : subject_.on_gpu() ? subject_.sizes_near({8, 17, 129, 512}) : subject_.sizes_near({17}))
        rebatch(size);
      split_over_ranks();
    } catch (const TierCrash& crash) {
      subject_.lost = true;
      subject_.mark_crashed(fmt::format("in the invariance audit, at M = {}: {}", size_, crash.what()));
      return save(FaultKind::shapes, "", {size_}, value_checks, 1);
    }
    conclude();
  }

 private:
  // The largest first.
  std::vector<int64_t> sizes() const {
    const std::vector<int64_t> cases = subject_.sizes_run();
    std::set<int64_t> all(cases.begin(), cases.end());
    if (subject_.settings.swept_devices.contains(subject_.result.device)) {
      const RouterSpec spec = ordered_.fixture().spec();
      for (const int64_t size : run_of(1, last_dense_size)) all.insert(size);
      for (const int64_t size : probes::sizes_around_powers_of_two(last_power_of_two)) {
        if (size * std::max<int64_t>(spec.hidden, subject_.settings.launch.row_stride) <= max_fixture_inputs)
          all.insert(size);
      }
    } else if (!subject_.on_gpu()) {
      // Its cases have compared the long batches, which cost a CPU most.
      if (all.size() > 2) all.erase(all.upper_bound(std::max<int64_t>(cases[1], 256)), all.end());
    }
    return {all.rbegin(), all.rend()};
  }

  RunReply launch(int64_t size, std::vector<int64_t> tokens, int64_t count = 1) {
    size_ = size;
    return subject_.run(size, {.count = count, .tokens = std::move(tokens), .watch_guards = false});
  }

  std::vector<int64_t> tokens_from(int64_t first, int64_t count) const {
    return run_of(first, count, ordered_.tokens());
  }

  void sort_into_classes() {
    std::vector<Outputs> leaders;  // each class's outputs at its largest size
    size_t latest = 0;
    for (const int64_t size : sizes()) {
      size_ = size;
      if (!subject_.takes(size)) continue;
      show_progress(fmt::format("auditing {} at M = {}", subject_.result.name, size));
      RunReply reply = launch(size, tokens_from(0, size));
      const auto matches = [&](const Outputs& leader) { return reply.outputs == leader.first(size); };
      // A few rows can match several classes by chance, and the neighbouring size's is then the likeliest.
      if (leaders.empty() || !matches(leaders[latest]))
        latest = std::ranges::find_if(leaders, matches) - leaders.begin();
      if (latest == leaders.size()) {
        open_class(reply, leaders.empty() ? reply.outputs : leaders.front());
        leaders.push_back(std::move(reply.outputs));
      }
      audit_.classes[latest].batch_sizes.push_back(size);
    }
    for (BitClass& one : audit_.classes) std::ranges::reverse(one.batch_sizes);
  }

  void open_class(const RunReply& reply, const Outputs& first) {
    const int64_t size = reply.outputs.rows();
    const RowComparison comparison = compare_rows(reply.outputs, first, size, [](int64_t /*row*/) { return true; });
    audit_.classes.push_back({{}, comparison.difference});
    if (subject_.wrong_on_fixture.empty()) judge_values(reply);
    if (audit_.classes.size() == 1) return;
    add_to_histogram(audit_.ulp_histogram, reply.outputs, first, comparison.difference.ulp_dtype);
    record(comparison, tokens_from(0, size), size, fmt::format("at M = {}", first.rows()), first.rows());
  }

  void judge_values(const RunReply& reply) {
    const int64_t size = reply.outputs.rows();
    Judgement judgement = judge_with_bias(subject_.truth(ordered_, reply), reply.outputs);
    if (judgement.faults.empty()) return;
    for (Failure& failure : judgement.failures) {
      if (failure.token >= 0) renumber_token(failure, numbers_[failure.token]);
      if (subject_.settings.wants(failure.check)) subject_.wrong_on_fixture.insert(failure.check);
    }
    subject_.tally.add(judgement, reply.outputs, size);
    if (!subject_.wrong_on_fixture.empty()) triage_case(subject_, ordered_, size, reply, judgement, numbers_);
  }

  void name_kernels() {
    std::vector<int64_t> all;
    for (const BitClass& one : audit_.classes) all.insert(all.end(), one.batch_sizes.begin(), one.batch_sizes.end());
    try {
      const auto launched = subject_.worker.kernels(subject_.case_at(all.front()), all);
      auto next = launched.begin();
      for (BitClass& one : audit_.classes) {
        for (size_t i = 0; i < one.batch_sizes.size(); ++i) {
          for (const KernelLaunch& kernel : *next++) add_once(one.kernels, kernel.name);
        }
      }
    } catch (const NotMeasurable& cause) {
      add_once(subject_.result.notes, fmt::format("Its kernels were not listed: {}.", cause.what()));
    }
  }

  void rebatch(int64_t size) {
    const std::vector<int64_t> tokens = tokens_from(0, size);
    const Outputs usual = launch(size, tokens).outputs;
    const auto compare = [&](const char* name, const char* how, const Outputs& outputs, int64_t parity = -1) {
      const auto counts = [&](int64_t row) { return parity < 0 || row % 2 == parity; };
      add_rebatching(name, compare_rows(outputs, usual, size, counts), tokens, size, how);
    };
    compare("repeats", "in the first of the same launches", launch(size, tokens, subject_.on_gpu() ? 16 : 4).outputs);
    if (size == 1) return;
    // By one row, and across the middle.
    for (const int64_t shift : {int64_t{1}, size / 2}) {
      std::vector<int64_t> moved = tokens;
      std::ranges::rotate(moved, moved.begin() + shift);
      compare("row position", "in another row of the same batch",
              gather_rows(launch(size, moved).outputs, run_of(size - shift, size, size)));
    }
    for (const int64_t kept : {0, 1}) {
      std::vector<int64_t> mixed = tokens;
      for (int64_t row = 1 - kept; row < size; row += 2)
        mixed[row] = ordered_.tokens() + (strangers - 1 - row / 2 % strangers);
      compare("neighbours", "in the same row beside other tokens", launch(size, mixed).outputs, kept);
    }
  }

  // Each rank routes its own run of the batch, as under data-parallel attention.
  void split_over_ranks() {
    const int64_t whole = subject_.sizes_near({subject_.on_gpu() ? 512 : 64}).front();
    const std::vector<int64_t> tokens = tokens_from(0, whole);
    const Outputs together = launch(whole, tokens).outputs;
    std::vector<std::vector<int64_t>> splits = {{1, whole / 3, whole - 1 - whole / 3}};
    for (const int64_t ranks : {2, 4, 8}) {
      splits.emplace_back(ranks, whole / ranks).back() += whole % ranks;
    }
    for (const std::vector<int64_t>& shares : splits) {
      int64_t first = 0;
      for (const int64_t share : shares) {
        if (share > 0 && share < whole && subject_.takes(share)) {
          const std::vector<int64_t> own = tokens_from(first, share);
          add_rebatching("data-parallel split",
                         compare_rows(launch(share, own).outputs, gather_rows(together, run_of(first, share)), share,
                                      [](int64_t /*row*/) { return true; }),
                         own, share, fmt::format("in the unsplit batch of {}", whole), whole);
        }
        first += share;
      }
    }
  }

  void add_rebatching(const std::string& name, const RowComparison& comparison, const std::vector<int64_t>& tokens,
                      int64_t size, const std::string& how, int64_t other_size = 0) {
    const auto known = std::ranges::find(audit_.rebatchings, name, &Rebatching::name);
    if (known == audit_.rebatchings.end()) {
      audit_.rebatchings.push_back({name, comparison.difference});
    } else {
      accumulate(known->difference, comparison.difference);
    }
    record(comparison, tokens, size, how, other_size);
  }

  void record(const RowComparison& comparison, const std::vector<int64_t>& tokens, int64_t size, const std::string& how,
              int64_t other_size) {
    if (!comparison.first) return;
    largest_shift_ = std::max(largest_shift_, comparison.difference.max_absolute);
    if (varying_sizes_.empty()) {
      varying_sizes_ = {size, other_size > 0 ? other_size : size};
      varying_tokens_ = tokens[comparison.first->token] + 1;
    }
    if (!subject_.must_be_invariant()) return;
    Failure failure = *comparison.first;
    renumber_token(failure, numbers_[tokens[failure.token]]);
    subject_.tally.fail({Check::invariance, size, failure.token, failure.expert, failure.message + " " + how},
                        comparison.difference.changes());
  }

  // In a few words, such as "the batch size and row position".
  std::string dependence() const {
    const auto differs = [&](const char* name) {
      const auto found = std::ranges::find(audit_.rebatchings, name, &Rebatching::name);
      return found != audit_.rebatchings.end() && !found->difference.identical();
    };
    if (differs("repeats")) return "the run";
    if (differs("neighbours")) return "the other tokens in the batch";
    if (differs("row position")) return "a token's row";
    return "the batch size";
  }

  void conclude() {
    audit_.tokens = ordered_.tokens();
    audit_.tokens_at_risk = count_tokens_at_risk(ordered_.from_hidden_states(), largest_shift_);
    TierResult& result = subject_.result;
    const size_t sizes_compared = audit_.classes.size() > 1 ? 2 : audit_.classes.front().batch_sizes.size();
    if (!varying_sizes_.empty()) {
      result.batch_invariant = false;
      subject_.tally.ran(Check::invariance, "its bits depend on " + dependence());
    } else if (sizes_compared > 1 && !result.batch_invariant) {
      result.batch_invariant = true;
      subject_.tally.ran(Check::invariance);
    }
    // Wrong values differ from right ones too, and have a kind of their own.
    if (!varying_sizes_.empty() && subject_.must_be_invariant() && subject_.wrong_on_fixture.empty()) {
      // This says more than the cases could.
      std::erase_if(result.faults, [](const Fault& fault) { return fault.kind == FaultKind::variance; });
      save(FaultKind::variance, fmt::format("Its bits depend on {}.", dependence()), varying_sizes_, "invariance",
           varying_tokens_);
    }
    result.invariance = std::move(audit_);
  }

  void save(FaultKind kind, std::string diagnosis, const std::set<int64_t>& sizes, const char* checks, int64_t tokens) {
    const References evidence = ordered_.sample(run_of(0, std::min(std::max<int64_t>(tokens, 32), ordered_.tokens())));
    subject_.add_fault(
        {.kind = kind,
         .found_by = name_of(Check::invariance),
         .diagnosis = std::move(diagnosis),
         .where = fmt::format("{} M = {}", sizes.size() > 1 ? "between" : "at", fmt::join(sizes, " and "))},
        &evidence.fixture(), {{"batch-sizes", size_list(sizes)}, {"checks", checks}});
  }

  Subject& subject_;
  References& ordered_;
  const std::vector<int64_t>& numbers_;
  InvarianceAudit audit_;
  int64_t size_ = 0;  // of the launch in hand
  double largest_shift_ = 0;
  // Of the first difference: the sizes that show it, and how many of the tokens they need.
  std::set<int64_t> varying_sizes_;
  int64_t varying_tokens_ = 0;
};

}  // namespace

void audit_invariance(const References& references, const std::vector<Subject*>& subjects, WorkerClient& worker) {
  if (subjects.empty()) return;
  const std::vector<int64_t> numbers = by_rising_margin(references);
  if (numbers.empty()) return;
  References ordered = references.sample(numbers);

  std::vector<int64_t> rows = run_of(0, ordered.tokens());
  for (const int64_t row : run_of(0, strangers, ordered.tokens())) rows.push_back(row);
  Tokens tokens = gather_rows(ordered.fixture().tokens, rows);
  Matrix gate_logits = gather_rows(ordered.gate_logits(), rows);
  make_strangers(tokens.hidden);
  make_strangers(gate_logits);
  worker.load(ordered.fixture().router, tokens, &gate_logits);
  for (Subject* subject : subjects) Auditor(*subject, ordered, numbers).audit();
}

}  // namespace routerlab
