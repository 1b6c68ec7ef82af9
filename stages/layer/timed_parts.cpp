#include "stages/layer/timed_parts.h"

#include "core/support/names.h"
#include "stages/layer/ranks/process_exchange.h"

namespace routerlab::layer {
namespace {

constexpr int exchange_rounds = 15;

// For experts' rows, since no time depends on their values.
Matrix rows_of_zeros(int64_t rows, const Layer& layer, bool by_slot) {
  return {DType::bf16, rows, int64_t{by_slot ? layer.top_k() : 1} * layer.hidden()};
}

}  // namespace

std::vector<Variant> TimedParts::variants() const {
  const std::vector<ExpertPlacement> placings = layer_.placings();
  std::vector<Variant> all;
  for (const ExpertPlacement& placed : placings) {
    const auto add = [&](Step step, const std::string& label, bool by_slot) {
      all.push_back({layer_info().name,
                     placings.size() > 1 ? label + ", " + ranks_text(placed) : label,
                     {{"step", name_of(step)},
                      {"ranks", int64_t{placed.ranks}},
                      {"placement", name_of(placed.placement)},
                      {"by_slot", by_slot}}});
    };
    for (const Step step : all_steps) add(step, name_of(step), true);
    add(Step::combine, "combine of partial sums", false);
  }
  return all;
}

std::optional<Part> TimedParts::part(WorkerClient& worker, const Lineup& lineup, const Case& which) {
  const Details& asked = which.variant.details;
  const auto step = parse_name<Step>(asked.text("step"), "a step");
  const bool by_slot = asked.number("by_slot") == 1;
  const Seat* seat = lineup.seat_of(step);
  const std::string& experts = lineup.seats.at(Step::experts).tier;
  if (seat == nullptr ||
      (step == Step::combine && !(gives_slots_.contains(experts) && gives_slots_[experts] == by_slot)))
    return std::nullopt;
  prepare(worker, which.batch_size,
          {layer_.experts(), static_cast<int>(asked.number("ranks").value()),
           parse_name<Placement>(asked.text("placement"), "a placement")});
  if (lineup.exchange && seat == &*lineup.exchange) return exchanged(*seat, step, by_slot);

  Launch& launch = launches_[{step, by_slot}];
  if (!launch.workload) launch = launch_of(step, by_slot);
  if (launch.rows == 0) return std::nullopt;
  const Case own{seat->tier, name_of(step), launch.rows, which.settings};
  if (step == Step::experts && !gives_slots_.contains(experts) &&
      worker.on(launch.workload->problem(own)).declines(own).empty())
    gives_slots_[experts] = !worker.run(own, {}).outputs.tensors["out"];
  return Part{own, launch.workload, seat->info.device};
}

void TimedParts::prepare(WorkerClient& worker, int64_t batch_size, const ExpertPlacement& placed) {
  if (inputs_.batch_size == batch_size && inputs_.placed == placed) return;
  launches_.clear();
  Chain ours(layer_, open_lineup(built_in_name, layer_, worker), worker);
  try {
    Pass pass;
    RoutedTokens batch = ours.route({batch_size, 1, placed}, 0, pass);
    const auto pairs_on = [&](int64_t rank) {
      const RankExperts held(placed, static_cast<int>(rank));
      return std::ranges::count_if(elements<int32_t>(batch.ids), [&](int32_t id) { return held.holds(id); });
    };
    const auto rank = static_cast<int>(std::ranges::max(run_of(0, placed.ranks), {}, pairs_on));
    const std::vector<int64_t> rows = rows_for(batch, placed, rank);
    Arrival busiest = layer_.arrival(batch, placed, rank, rows);
    if (!rows.empty()) ours.steps().align(busiest, {worker, rank, rows});
    inputs_ = {batch_size, placed, std::move(pass.normed), std::move(batch), std::move(busiest)};
  } catch (const WrongStep& wrong) {
    throw TierCrash(fmt::format("our own {} is wrong on its inputs: run router-verify", name_of(wrong.step)));
  } catch (const DeclinedStep& declined) {
    throw NotMeasurable(declined.what());
  }
}

TimedParts::Launch TimedParts::launch_of(Step step, bool by_slot) const {
  const auto& [batch_size, placed, normed, batch, busiest] = inputs_;
  if (step == Step::align) return {layer_.aligning(busiest), busiest.inputs.tokens()};
  if (step == Step::experts) return {layer_.experts_on(busiest), busiest.inputs.tokens()};
  // Rank 0 always has the most tokens.
  const TokenShare share = layer_.shares(batch_size, placed).front();
  const std::vector<int64_t> tokens = layer_.tokens_at(0, share.count);
  if (step == Step::norm) return {layer_.norm->sample(tokens), share.count};
  if (step == Step::route) return {layer_.router_on(tokens, normed.first_rows(share.count)), share.count};
  return {layer_.sending(parse_name<LayoutStep>(name_of(step), "a step"),
                         by_slot ? batch : with_a_slot_for_each_rank(batch, placed), placed, 0, share,
                         step == Step::combine ? rows_of_zeros(share.count, layer_, true) : Matrix()),
          share.count};
}

Part TimedParts::exchanged(const Seat& exchange, Step step, bool by_slot) const {
  const std::unique_ptr<Exchange> processes = process_exchange(exchange.tier);
  const Delivered delivered =
      processes->dispatch(inputs_.batch, inputs_.placed, layer_.shares(inputs_.batch_size, inputs_.placed),
                          step == Step::dispatch ? exchange_rounds : 0);
  if (!delivered.declined.empty()) throw NotMeasurable(delivered.declined);
  if (step == Step::dispatch) return {.microseconds = delivered.microseconds};
  if (std::ranges::count(delivered.faults, "") < std::ssize(delivered.faults))
    throw TierCrash("its dispatch is wrong, so there is nothing to combine: run router-verify");
  std::vector<Matrix> rows;
  for (const std::vector<int64_t>& tokens : delivered.tokens)
    rows.push_back(rows_of_zeros(std::ssize(tokens), layer_, by_slot));
  return {.microseconds = processes->combine(rows, by_slot, exchange_rounds).microseconds};
}

}  // namespace routerlab::layer
