#include "stages/layer/audit.h"

#include <fmt/format.h>

#include "core/support/content_hash.h"
#include "core/support/names.h"
#include "core/support/progress.h"
#include "reports/stage_report.h"
#include "stages/layer/experiments.h"
#include "stages/layer/recorded.h"
#include "stages/layout/info.h"

namespace routerlab::layer {
namespace {

Check check_for(Factor factor) {
  return std::array{checks::invariance, checks::determinism, checks::rank_invariance}.at(static_cast<size_t>(factor));
}

std::optional<double> largest_share(const std::map<Step, Details>& errors) {
  std::optional<double> largest;
  for (const auto& [step, own] : errors) {
    for (const Figure& figure : report_of(name_of(step)).figures(Place::accuracy)) {
      if (figure.kind == Figure::Kind::share) raise_to(largest, figure.value(own));
    }
  }
  return largest;
}

class LayerAudit {
 public:
  LayerAudit(Subject& subject, const LayerTrial& trial) : subject_(subject), trial_(trial) {}

  void run() {
    for (const int64_t size : settings_.batch_sizes) result_.cases.push_back({size, Verdict::skipped, "it crashed"});
    try {
      // The largest that it takes comes first, since the others are compared with it.
      for (auto one = result_.cases.rbegin(); one != result_.cases.rend(); ++one) verify_case(*one);
      if (main_ && !wrong_) look_for_dependences();
    } catch (const TierCrash& crash) {
      subject_.mark_crashed(fmt::format("at M = {}, {}", way_.batch_size, crash.what()));
      std::ranges::find(result_.cases, way_.batch_size, &CaseResult::batch_size)->verdict = Verdict::crashed;
    }
    conclude();
  }

 private:
  struct Wrong {
    WrongStep step;
    Itinerary way;
  };

  // A small batch costs as many calls as a large one, so only the first tokens take the small sizes.
  Itinerary way_at(int64_t size) const {
    const int64_t all = main_ ? result_.main_batch_size : wrong_ ? settings_.batch_sizes.back() : size;
    const int64_t few = std::min<int64_t>(settings_.quick ? 8 : 32, all);
    return {size, size == 0 || size > few ? 1 : few / size, layer_.placings().front(), main_ ? &*main_ : nullptr};
  }

  void verify_case(CaseResult& one) {
    show_progress(fmt::format("verifying {} at M = {}", result_.name, one.batch_size));
    way_ = way_at(one.batch_size);
    one = {.batch_size = one.batch_size, .verdict = Verdict::pass, .rows = way_.batches * way_.batch_size};
    try {
      if (one.batch_size == 0) throw DeclinedStep("an empty batch makes no call");
      Pass pass = chain_.run(way_);
      ContentHash all_steps_hash;
      for (const auto& [step, hash] : step_hashes(pass)) all_steps_hash.add(hash);
      one.outputs_hash = all_steps_hash.hex();
      if (main_) {
        smaller_[one.batch_size] = {way_, std::move(pass)};
      } else if (!wrong_) {
        keep_main(std::move(pass));
      }
    } catch (const WrongStep& wrong) {
      one.verdict = Verdict::fail;
      count_wrong(wrong);
    } catch (const DeclinedStep& declined) {
      one = {one.batch_size, Verdict::unsupported, declined.what()};
      ++result_.cases_declined;
      return;
    }
    ++result_.cases_run;
  }

  void keep_main(Pass pass) {
    main_ = std::move(pass);
    result_.main_batch_size = way_.batch_size;
    Seen& seen = chain_.steps().seen;
    for (StepResult& one : details_.steps) one.errors = seen.errors[one.step];
    details_.rows_judged = seen.rows_judged[Step::experts];
    details_.rms_error = seen.errors[Step::experts].number("rms_error");
    details_.against_recording = against_recording(layer_, *main_);
  }

  // The earliest step is kept, at the smallest size at which it is wrong.
  void count_wrong(const WrongStep& wrong) {
    const Judgement& judgement = wrong.judgement;
    for (Failure failure : judgement.failures) {
      const int64_t faults = judgement.faults.at(failure.check);
      if (failure.check != checks::guards || !settings_.wants(checks::guards)) failure.check = check_of(wrong.step);
      failure.batch_size = way_.batch_size;
      subject_.tally.fail(failure, faults);
    }
    if (!wrong_ || wrong.step <= wrong_->step.step) wrong_.emplace(Wrong{wrong, way_});
  }

  bool is_asked(Factor factor) const {
    return settings_.wants(check_for(factor)) && !settings_.implied_checks.contains(check_for(factor));
  }

  void look_for_dependences() {
    way_ = way_at(result_.main_batch_size);
    Experiments experiments(layer_, chain_, subject_.worker, way_);
    try {
      // First, or a change from run to run would pass for one of the others.
      if (is_asked(Factor::run) || is_asked(Factor::batch) || is_asked(Factor::ranks)) conclude_runs(experiments);
      if (is_asked(Factor::batch)) conclude_batches();
      if (is_asked(Factor::ranks)) conclude_ranks(experiments);
    } catch (const WrongStep& wrong) {
      std::ranges::find(result_.cases, way_.batch_size, &CaseResult::batch_size)->verdict = Verdict::fail;
      add_once(result_.notes, "It was right in its first pass at that size, and wrong in a rerun or on other ranks.");
      count_wrong(wrong);
    } catch (const DeclinedStep& declined) {
      subject_.tally.skip(checks::rank_invariance, declined.what());
      add_once(result_.notes, fmt::format("The ranks were not compared: {}.", declined.what()));
    }
  }

  void conclude_runs(Experiments& experiments) {
    const bool is_cheap = !settings_.quick && seat(Step::experts).info.device == Device::gpu;
    const int runs = !is_asked(Factor::run) ? 2 : is_cheap ? 20 : 5;
    const Reruns found = experiments.of_runs(runs, smaller_);
    note_compared(Factor::run, fmt::format("in {} runs", runs));
    for (const auto& [step, one] : found.dependences)
      add_dependence(one, !(step == Step::experts && found.order_explains_experts) || settings_.require_invariant);
    if (found.table_orders == 1 || details_.is_hidden(Step::experts)) return;
    subject_.tally.add_finding(
        {"align, order", fmt::format("{} gave {} orders in {} runs, and the experts' bits did not change",
                                     seat(Step::align).tier, found.table_orders, runs)});
    if (settings_.strict) add_variance(check_of(Step::align), result_.findings.back().text);
  }

  void conclude_batches() {
    if (smaller_.empty()) return subject_.tally.skip(checks::invariance, "it needs two batch sizes");
    note_compared(Factor::batch, fmt::format("at M = {}", fmt::join(subject_.sizes_run(), ", ")));
    std::map<int64_t, Gaps> by_size;
    for (const auto& [size, sample] : smaller_) by_size[size] = gaps_between(sample.pass, *main_);
    result_.batch_invariant = true;
    for (const Step step : all_steps) {
      const auto first = std::ranges::find_if(by_size, [&](const auto& one) { return one.second.contains(step); });
      if (first == by_size.end()) continue;
      result_.batch_invariant = false;
      if (details_.is_hidden(step)) continue;
      const Gap& gap = first->second.at(step);
      add_dependence({Factor::batch, step, gap.share, 0,
                      fmt::format("{} between M = {} and {}", gap.text, with_commas(first->first),
                                  with_commas(result_.main_batch_size))},
                     settings_.require_invariant || seat(step).info.batch_invariant);
    }
  }

  void conclude_ranks(Experiments& experiments) {
    std::vector<std::string> spread;
    for (const ExpertPlacement& placed : layer_.placings()) {
      if (placed.ranks > 1) spread.push_back(ranks_text(placed));
    }
    if (spread.empty()) return subject_.tally.skip(checks::rank_invariance, "it needs more than one rank");
    const std::vector<Dependence> found = experiments.of_ranks(details_);
    note_compared(Factor::ranks, fmt::format("on {} as on 1", join(spread, " and ")));
    // To the steps before the exchange, other ranks are only another batch size.
    for (const Dependence& one : found)
      add_dependence(one,
                     one.step < Step::experts && (settings_.require_invariant || seat(one.step).info.batch_invariant));
  }

  void note_compared(Factor factor, const std::string& how) {
    details_.compared[name_of(factor)] = how;
    subject_.tally.ran(check_for(factor));
  }

  void add_dependence(const Dependence& found, bool is_fault) {
    const bool is_first = std::ranges::count(details_.dependences, found.on, &Dependence::on) == 0;
    details_.dependences.push_back(found);
    const std::string line = fmt::format("{} in {} ({}){}: {}", is_first ? "first" : "also", name_of(found.step),
                                         seat(found.step).tier, is_first ? "" : ", given the same inputs", found.text);
    // What changes from run to run is not invariant either.
    const Factor failed = !is_asked(found.on) && settings_.require_invariant ? Factor::batch : found.on;
    if ((is_fault || settings_.strict) && is_asked(failed)) return add_variance(check_for(failed), line);
    subject_.tally.add_finding({name_of(found.on) + (is_first ? "" : ", " + name_of(found.step)), line});
  }

  void add_variance(const Check& check, const std::string& line) {
    subject_.tally.fail_once_more({check, 0, -1, no_expert, line});
    if (!subject_.has_fault(FaultKind::variance)) subject_.add_fault({FaultKind::variance, check});
  }

  void add_wrong_step() {
    const auto& [wrong, way] = *wrong_;
    details_.wrong_step = wrong.step;
    details_.wrong_ranks = wrong.ranks;
    SizeOutcomes tried;
    for (const CaseResult& one : result_.cases) {
      if (one.rows > 0) tried[one.batch_size] = one.verdict != Verdict::pass;
    }
    const std::string ranks = fmt::format("rank{} {} among {}", wrong.ranks.size() > 1 ? "s" : "",
                                          fmt::join(wrong.ranks, ", "), ranks_text(wrong.placed));
    const bool overran = wrong.judgement.failures.front().check == checks::guards && settings_.wants(checks::guards);
    const std::vector<int64_t> tokens = layer_.tokens_at(0, way.batches * way.batch_size);
    subject_.add_fault({.kind = wrong.diagnosis.kind,
                        .found_by = overran ? checks::guards : check_of(wrong.step),
                        .diagnosis = wrong.diagnosis.sentence,
                        .where = fmt::format("first in {} ({}), on {}; {}", name_of(wrong.step), seat(wrong.step).tier,
                                             ranks, wrong_sizes_text(tried))},
                       [&] { return trial_.sample(tokens)->evidence(); },
                       {{"batch-sizes", size_list({way.batch_size, std::ssize(tokens)})}});
    // A wrong value outweighs a change of bits.
    std::ranges::rotate(result_.faults, result_.faults.end() - 1);
  }

  void conclude() {
    if (wrong_) add_wrong_step();
    const Seen& seen = chain_.steps().seen;
    for (const Step step : all_steps) {
      if (chain_.steps().lineup().seat_of(step) == nullptr) continue;
      if (main_ || seen.errors.contains(step)) subject_.tally.ran(check_of(step));
      subject_.tally.skip(check_of(step), "the chain stopped before it");
    }
    for (const Finding& finding : seen.findings) subject_.tally.add_finding(finding);
    subject_.tally.ran(checks::guards, seen.unguarded.empty()
                                           ? ""
                                           : "not of the memory that these return: " + join(seen.unguarded, ", "));
    for (const Factor factor : {Factor::batch, Factor::run, Factor::ranks})
      subject_.tally.skip(check_for(factor), "the chain stopped before it");
    // Those of the calls that passed would mislead.
    details_.max_share_of_tolerance = wrong_ ? std::nullopt : largest_share(seen.errors);
    if (wrong_) details_.rms_error.reset();
    result_.details = details_.packed();
    if (result_.cases_run > 0 || result_.verdict == Verdict::crashed) return;
    result_.verdict = Verdict::unsupported;
    result_.reason = result_.cases.back().reason;
  }

  const Seat& seat(Step step) { return *chain_.steps().lineup().seat_of(step); }

  Subject& subject_;
  const LayerTrial& trial_;
  const Layer& layer_ = trial_.layer();
  const VerifySettings& settings_ = subject_.settings;
  TierResult& result_ = subject_.result;
  Chain chain_{layer_, trial_.lineup(result_.name), subject_.worker};
  LayerDetails details_ = LayerDetails::of(trial_.details(result_.name));
  Itinerary way_;  // in hand
  std::optional<Pass> main_;
  std::map<int64_t, Sample> smaller_;
  std::optional<Wrong> wrong_;
};

}  // namespace

void audit_layer(Subject& subject, const LayerTrial& trial) { LayerAudit(subject, trial).run(); }

}  // namespace routerlab::layer
