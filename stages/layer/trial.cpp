#include "stages/layer/trial.h"

#include "stages/layer/ranks/process_exchange.h"
#include "stages/layer/results.h"

namespace routerlab::layer {

TierInfo LayerTrial::open(WorkerClient& worker, const std::string& tier) {
  return (lineups_[tier] = open_lineup(tier, layer_, worker)).info();
}

Details LayerTrial::details(const std::string& tier) const {
  LayerDetails all{.processes = world_size()};
  for (const Step step : all_steps) {
    if (const Seat* seat = lineup(tier).seat_of(step)) all.steps.push_back({step, seat->tier, seat->info.device});
  }
  return all.packed().only({"steps", "processes"});
}

std::shared_ptr<Trial> LayerTrial::sample(std::span<const int64_t> tokens) const {
  Layer some = layer_;
  some.fixture = layer_.fixture.sample(tokens);
  some.usable = run_of(0, std::ssize(tokens));
  if (some.norm) some.norm = some.norm->sample(tokens);
  return std::make_shared<LayerTrial>(std::move(some));
}

}  // namespace routerlab::layer
