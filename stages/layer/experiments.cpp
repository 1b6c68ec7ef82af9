#include "stages/layer/experiments.h"

#include <set>

#include "core/support/names.h"
#include "core/support/progress.h"

namespace routerlab::layer {

Reruns Experiments::of_runs(int runs, const std::map<int64_t, Sample>& smaller) {
  Reruns found;
  rerun(way_, *way_.pinned, runs, found);
  const auto has_news = [&](const Gaps& gaps) {
    return std::ranges::any_of(gaps, [&](const auto& gap) { return !found.dependences.contains(gap.first); });
  };
  for (const auto& [size, sample] : smaller) {
    if (has_news(gaps_between(sample.pass, *way_.pinned)) &&
        has_news(gaps_between(chain_.run(sample.way), sample.pass)))
      rerun(sample.way, sample.pass, runs, found);
  }
  return found;
}

void Experiments::rerun(const Itinerary& way, const Pass& first, int runs, Reruns& found) {
  std::map<Step, std::set<std::string>> outputs;
  std::set<std::string> arrival_orders, table_orders;
  std::map<Step, double> shares;
  const auto count = [&](const Pass& pass) {
    for (const auto& [step, hash] : step_hashes(pass)) outputs[step].insert(hash);
    for (const auto& [step, gap] : gaps_between(pass, first)) raise_to(shares[step], gap.share);
    arrival_orders.insert(pass.arrival_order);
    table_orders.insert(pass.table_order);
  };
  count(first);
  for (int run = 2; run <= runs; ++run) {
    show_progress(fmt::format("the layer at M = {}: run {} of {}", way.batch_size, run, runs));
    count(chain_.run(way));
  }
  if (shares.contains(Step::experts)) shares.erase(Step::combine);

  // Even a stable alignment gives other tables for rows that arrive in another order.
  if (arrival_orders.size() == 1) raise_to(found.table_orders, static_cast<int>(table_orders.size()));
  for (const auto& [step, share] : shares) {
    if (found.dependences.contains(step)) continue;
    const int distinct = static_cast<int>(outputs[step].size());
    std::string text =
        fmt::format("{} distinct outputs in {} runs at M = {}", distinct, runs, with_commas(way.batch_size));
    if (step == Step::experts && arrival_orders.size() > 1) {
      found.order_explains_experts = true;
      text += ". Its rows arrive in another order from run to run";
    } else if (step == Step::experts && table_orders.size() > 1) {
      const int left = outputs_after_stable_align(way, runs);
      found.order_explains_experts = left == 1;
      text += left > 1 ? fmt::format(". After a stable align, still {}", left)
                       : fmt::format(", as {} orders an expert's rows anew each time. After a stable align, one",
                                     chain_.steps().lineup().seats.at(Step::align).tier);
    }
    found.dependences[step] = {Factor::run, step, share, distinct, text};
  }
}

int Experiments::outputs_after_stable_align(const Itinerary& way, int runs) {
  Lineup lineup = chain_.steps().lineup();
  lineup.seats[Step::align] = built_in_seat(Step::align, worker_);
  Chain stable(layer_, std::move(lineup), worker_);
  std::set<std::string> outputs;
  for (int run = 1; run <= runs; ++run) {
    show_progress(fmt::format("the layer after a stable align: run {} of {}", run, runs));
    outputs.insert(step_hashes(stable.run(way)).at(Step::experts));
  }
  return static_cast<int>(outputs.size());
}

Pass Experiments::pass_on(const ExpertPlacement& placed, bool forces_slots) {
  if (placed == way_.placed && !forces_slots) return *way_.pinned;
  show_progress(fmt::format("the layer on {}{}", ranks_text(placed), forces_slots ? ", a slot at a time" : ""));
  return chain_.run({way_.batch_size, 1, placed, way_.pinned, forces_slots});
}

std::string Experiments::why_sums_differ(const ExpertPlacement& placed) {
  try {
    const std::optional<Gap> left = output_gap(pass_on(placed, true), pass_on({layer_.experts()}, true));
    if (left) return fmt::format(". With a row for each slot, {} still do", share_text(left->share));
    return ", as each rank rounds its partial sum. With a row for each slot, added in fp32, none does";
  } catch (const DeclinedStep& declined) {
    return fmt::format(". A row for each slot could not be tried: {}", declined.what());
  }
}

std::vector<Dependence> Experiments::of_ranks(const LayerDetails& known) {
  const Pass on_one = pass_on({layer_.experts()}, false);
  std::map<Step, Dependence> found;
  for (const ExpertPlacement& placed : layer_.placings()) {
    if (placed.ranks == 1) continue;
    const Pass spread = pass_on(placed, false);
    Gaps gaps = gaps_between(spread, on_one);
    // Sums over other experts differ by right, and only the output can tell.
    if (!spread.by_slot && !output_gap(spread, on_one)) gaps.erase(Step::experts);
    for (const auto& [step, gap] : gaps) {
      if (found.contains(step) || known.is_hidden(step)) continue;
      std::string text = fmt::format("{} between {} and 1", gap.text, ranks_text(placed));
      if (step < Step::experts) text += ", where it has the whole batch";
      if (step == Step::experts && !spread.by_slot) text += why_sums_differ(placed);
      if (step == Step::combine && chain_.steps().lineup().exchange) text += ", which has our own combine";
      found[step] = {Factor::ranks, step, gap.share, 0, text};
    }
  }
  std::vector<Dependence> all;
  all.reserve(found.size());
  for (const auto& [step, dependence] : found) all.push_back(dependence);
  return all;
}

}  // namespace routerlab::layer
