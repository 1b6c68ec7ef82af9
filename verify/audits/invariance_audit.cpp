#include "verify/audits/invariance_audit.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "core/support/names.h"
#include "core/support/progress.h"
#include "verify/engine/triage.h"
#include "verify/probes/catalogue.h"

namespace routerlab {
namespace {

constexpr int64_t last_dense_size = 300;
constexpr int64_t last_power_of_two = 8192;
constexpr int64_t strangers = 8;  // rows unlike any token, to put beside the tokens

// The last rows become zeros, and tokens up to 128 times as loud.
void make_strangers(Matrix& rows) {
  for (int64_t i = 0; i < strangers; ++i) {
    const int64_t row = rows.rows() - strangers + i;
    const std::vector<float> values = rows.floats(row);
    const float gain = i == 0 ? 0.0F : static_cast<float>(1 << i);
    for (int64_t column = 0; column < rows.columns(); ++column)
      write_element(rows.view(), row, column, std::clamp(values[column] * gain, -1024.0F, 1024.0F));
  }
}

// A trial's tokens, and then the strangers.
class WithStrangers : public Workload {
 public:
  explicit WithStrangers(Trial& trial) : trial_(trial) {}

  std::shared_ptr<const Problem> problem(const Case& which) override {
    if (problem_) return problem_;
    std::vector<int64_t> rows = run_of(0, trial_.tokens());
    for (const int64_t row : run_of(0, strangers, trial_.tokens())) rows.push_back(row);
    const auto owner =
        std::make_shared<std::pair<std::shared_ptr<const Problem>, Tensors>>(trial_.problem(which), Tensors());
    Problem longer = *owner->first;
    longer.owner = owner;
    for (size_t i = 0; i < longer.tensors.size(); ++i) {
      if (!is_fed(longer.tensors[i].role)) continue;
      Matrix& tokens = owner->second[longer.tensors[i].name] = gather_rows(*longer.values[i], rows);
      if (tokens && is_float(tokens.dtype())) make_strangers(tokens);
      longer.values[i] = &tokens;
    }
    return problem_ = std::make_shared<const Problem>(std::move(longer));
  }

 private:
  Trial& trial_;
  std::shared_ptr<const Problem> problem_;
};

void add_to_histogram(std::vector<int64_t>& histogram, const Matrix& values, const Matrix& first, DType type) {
  if (!values || !first) return;
  for (int64_t row = 0; row < values.rows(); ++row) {
    const std::vector<float> ours = values.floats(row);
    const std::vector<float> theirs = first.floats(row);
    for (size_t i = 0; i < ours.size(); ++i) {
      if (std::isnan(ours[i]) || std::isnan(theirs[i])) continue;
      const size_t bin = std::bit_width(static_cast<uint64_t>(ulp_distance(type, ours[i], theirs[i])));
      if (bin >= histogram.size()) histogram.resize(bin + 1);
      ++histogram[bin];
    }
  }
}

class Auditor {
 public:
  // `numbers` gives each token of `ordered` its number in the fixture.
  Auditor(Subject& subject, Trial& ordered, WithStrangers& workload, const std::vector<int64_t>& numbers)
      : subject_(subject), ordered_(ordered), workload_(workload), numbers_(numbers) {}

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
      return save(FaultKind::shapes, "", {size_}, join(subject_.stage.value_checks, ","), 1);
    }
    conclude();
  }

 private:
  // The largest first.
  std::vector<int64_t> sizes() const {
    const std::vector<int64_t> cases = subject_.sizes_run();
    std::set<int64_t> all(cases.begin(), cases.end());
    if (subject_.settings.swept_devices.contains(subject_.result.device)) {
      const int64_t stride = first_input(subject_.signatures.begin()->second)->shape.stride;
      for (const int64_t size : run_of(1, last_dense_size)) all.insert(size);
      for (const int64_t size : probes::sizes_around_powers_of_two(last_power_of_two)) {
        if (size * stride <= max_fixture_inputs) all.insert(size);
      }
    } else if (!subject_.on_gpu()) {
      // Its cases have compared the long batches, which cost a CPU most.
      if (all.size() > 2) all.erase(all.upper_bound(std::max<int64_t>(cases[1], 256)), all.end());
    }
    return {all.rbegin(), all.rend()};
  }

  RunReply launch(int64_t size, std::vector<int64_t> tokens, int64_t count = 1) {
    size_ = size;
    return subject_.run(workload_, subject_.case_at(size),
                        {.count = count, .tokens = std::move(tokens), .watch_guards = false});
  }

  bool takes(int64_t size) { return subject_.declines(workload_, subject_.case_at(size)).empty(); }

  RowComparison compare(const Returned& a, const Returned& b, const std::function<bool(int64_t)>& counts = {}) const {
    return compare_rows(subject_.judge, a, b, std::min(a.rows, b.rows), counts);
  }

  std::vector<int64_t> tokens_from(int64_t first, int64_t count) const {
    return run_of(first, count, ordered_.tokens());
  }

  void sort_into_classes() {
    std::vector<Returned> leaders;  // each class's outputs at its largest size
    size_t latest = 0;
    for (const int64_t size : sizes()) {
      size_ = size;
      if (!takes(size)) continue;
      show_progress(fmt::format("auditing {} at M = {}", subject_.result.name, size));
      RunReply reply = launch(size, tokens_from(0, size));
      const auto matches = [&](const Returned& leader) { return reply.outputs == leader.first(size); };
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

  void open_class(const RunReply& reply, const Returned& first) {
    const int64_t size = reply.outputs.rows;
    const RowComparison comparison = compare(reply.outputs, first);
    audit_.classes.push_back({{}, comparison.difference});
    if (subject_.wrong_on_fixture.empty()) judge_values(reply);
    if (audit_.classes.size() == 1) return;
    const std::string& measured = subject_.stage.measured;
    add_to_histogram(audit_.ulp_histogram, reply.outputs.tensors[measured], first.tensors[measured],
                     comparison.difference.ulp_dtype);
    record(comparison, tokens_from(0, size), size, fmt::format("at M = {}", first.rows), first.rows);
  }

  void judge_values(const RunReply& reply) {
    Judgement judgement = ordered_.judge_ordinary(reply);
    if (judgement.faults.empty()) return;
    for (Failure& failure : judgement.failures) {
      if (failure.token >= 0) renumber_token(failure, numbers_[failure.token]);
    }
    if (subject_.count_ordinary(judgement, reply.outputs.rows))
      triage_case(subject_, ordered_, reply, judgement, numbers_);
  }

  void name_kernels() {
    std::vector<Case> all;
    for (const BitClass& one : audit_.classes) {
      for (const int64_t size : one.batch_sizes) all.push_back(subject_.case_at(size));
    }
    const auto launched = subject_.kernels(workload_, all);
    auto next = launched.begin();
    for (BitClass& one : audit_.classes) {
      for (size_t i = 0; i < one.batch_sizes.size() && next != launched.end(); ++i) {
        for (const KernelLaunch& kernel : *next++) add_once(one.kernels, kernel.name);
      }
    }
  }

  void rebatch(int64_t size) {
    const std::vector<int64_t> tokens = tokens_from(0, size);
    const Returned usual = launch(size, tokens).outputs;
    const auto add = [&](const char* name, const char* how, const Returned& outputs, int64_t parity = -1) {
      const auto counts = [&](int64_t row) { return parity < 0 || row % 2 == parity; };
      add_rebatching(name, compare(outputs, usual, counts), tokens, size, how);
    };
    add("repeats", "in the first of the same launches", launch(size, tokens, subject_.on_gpu() ? 16 : 4).outputs);
    if (size == 1) return;
    // By one row, and across the middle.
    for (const int64_t shift : {int64_t{1}, size / 2}) {
      std::vector<int64_t> moved = tokens;
      std::ranges::rotate(moved, moved.begin() + shift);
      add("row position", "in another row of the same batch",
          launch(size, moved).outputs.gather(run_of(size - shift, size, size)));
    }
    for (const int64_t kept : {0, 1}) {
      std::vector<int64_t> mixed = tokens;
      for (int64_t row = 1 - kept; row < size; row += 2)
        mixed[row] = ordered_.tokens() + (strangers - 1 - row / 2 % strangers);
      add("neighbours", "in the same row beside other tokens", launch(size, mixed).outputs, kept);
    }
  }

  // Each rank routes its own run of the batch, as under data-parallel attention.
  void split_over_ranks() {
    const int64_t whole = subject_.sizes_near({subject_.on_gpu() ? 512 : 64}).front();
    const std::vector<int64_t> tokens = tokens_from(0, whole);
    const Returned together = launch(whole, tokens).outputs;
    std::vector<std::vector<int64_t>> splits = {{1, whole / 3, whole - 1 - whole / 3}};
    for (const int64_t ranks : {2, 4, 8}) {
      splits.emplace_back(ranks, whole / ranks).back() += whole % ranks;
    }
    for (const std::vector<int64_t>& shares : splits) {
      int64_t first = 0;
      for (const int64_t share : shares) {
        if (share > 0 && share < whole && takes(share)) {
          const std::vector<int64_t> own = tokens_from(first, share);
          add_rebatching("data-parallel split",
                         compare(launch(share, own).outputs, together.gather(run_of(first, share))), own, share,
                         fmt::format("in the unsplit batch of {}", whole), whole);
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
    subject_.tally.fail({checks::invariance, size, failure.token, failure.expert, failure.message + " " + how},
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
    audit_.tokens_at_risk = ordered_.tokens_at_risk(largest_shift_);
    TierResult& result = subject_.result;
    const size_t sizes_compared = audit_.classes.size() > 1 ? 2 : audit_.classes.front().batch_sizes.size();
    if (!varying_sizes_.empty()) {
      result.batch_invariant = false;
      subject_.tally.ran(checks::invariance, "its bits depend on " + dependence());
    } else if (sizes_compared > 1 && !result.batch_invariant) {
      result.batch_invariant = true;
      subject_.tally.ran(checks::invariance);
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

  void save(FaultKind kind, std::string diagnosis, const std::set<int64_t>& sizes, const std::string& replayed,
            int64_t tokens) {
    const int64_t kept = std::min(std::max<int64_t>(tokens, 32), ordered_.tokens());
    subject_.add_fault(
        {.kind = kind,
         .found_by = checks::invariance,
         .diagnosis = std::move(diagnosis),
         .where = fmt::format("{} M = {}", sizes.size() > 1 ? "between" : "at", fmt::join(sizes, " and "))},
        [&] { return ordered_.sample(run_of(0, kept))->evidence(); },
        {{"batch-sizes", size_list(sizes)}, {"checks", replayed}});
  }

  Subject& subject_;
  Trial& ordered_;
  WithStrangers& workload_;
  const std::vector<int64_t>& numbers_;
  InvarianceAudit audit_;
  int64_t size_ = 0;  // of the launch in hand
  double largest_shift_ = 0;
  // Of the first difference: the sizes that show it, and how many of the tokens they need.
  std::set<int64_t> varying_sizes_;
  int64_t varying_tokens_ = 0;
};

}  // namespace

void audit_invariance(const Trial& trial, const std::vector<Subject*>& subjects) {
  if (subjects.empty()) return;
  // So that even the smallest batch holds the tokens that tell most.
  const std::vector<int64_t> numbers = trial.telling_order();
  if (numbers.empty()) return;
  const std::shared_ptr<Trial> ordered = trial.sample(numbers);
  WithStrangers workload(*ordered);
  for (Subject* subject : subjects) Auditor(*subject, *ordered, workload, numbers).audit();
}

}  // namespace routerlab
