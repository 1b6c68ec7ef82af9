#include "stages/layer/lineup.h"

#include "core/support/names.h"
#include "runtime/protocol/tier_name.h"
#include "stages/align/info.h"
#include "stages/experts/info.h"
#include "stages/layer/ranks/process_exchange.h"
#include "stages/layout/info.h"
#include "stages/norm/info.h"
#include "stages/route/info.h"

namespace routerlab::layer {
namespace {

bool is_of_layout(Step step) { return &stage_of(name_of(step)) == &layout_info(); }

Seat open_seat(const std::string& tier, const std::string& step, WorkerClient& worker) {
  return {tier, worker.open(tier, stage_of(step))};
}

std::vector<std::string> place_names() {
  return {"norm", "route", "logits", "gate", "layout", "dispatch", "align", "experts", "combine", "exchange"};
}

// That which is written before it, else that of its stage, else that which a function is named after.
std::string place_of(const TierLink& link) {
  const std::vector<std::string> known = place_names();
  if (!link.step.empty()) {
    if (std::ranges::count(known, link.step) > 0) return link.step;
    throw bad_input("a layer has no place '{}': use one of {}", link.step, join(known, ", "));
  }
  for (const TierChoice& choice : link.choices) {
    if (choice.target == exchange_name) return "exchange";
    for (const StageInfo* part : layer_info().parts) {
      if (find_registered(choice.target, part) != nullptr) return part->name;
    }
    const std::string function = choice.target.substr(choice.target.rfind(':') + 1);
    if (choice.kind == TierKind::python && std::ranges::count(known, function) > 0) return function;
  }
  throw bad_input("say which place of the layer {0} takes, as in experts={0}. The places are {1}", link.text,
                  join(known, ", "));
}

class Seating {
 public:
  Seating(const Layer& layer, WorkerClient& worker) : layer_(layer), worker_(worker) {}

  void add(const TierLink& link) {
    const std::string name = link.step.empty() ? lower_case(link.text) : "";
    const bool is_packed = layer_.bank->all().spec.is_packed();
    if (name == built_in_name) {
      lineup_ = {};
      router_ = gate_ = "";
    } else if (name == "vllm") {
      take_engines_router(name);
      take("align", is_packed ? "ogs-align" : "vllm-align");
      if (is_packed) take("experts", "vllm-ogs");
    } else if (name == "sglang") {
      if (layer_.norm) take("norm", "sglang-norm");
      take_engines_router(name);
      take("align", "sglang-align");
      if (is_packed) take("experts", "sglang-marlin");
    } else {
      take(place_of(link), link.text);
    }
  }

  Lineup finish() && {
    if (router_.empty() && !gate_.empty())
      router_ = open_seat(gate_, "gate", worker_).info.device == Device::gpu ? "auto-logits" : "cpu";
    if (!router_.empty())
      lineup_.seats[Step::route] = open_seat(router_ + (gate_.empty() ? "" : "+" + gate_), "route", worker_);
    for (const Step step : all_steps) {
      if (!lineup_.seats.contains(step) && (step != Step::norm || layer_.norm))
        lineup_.seats[step] = built_in_seat(step, worker_);
    }
    if (router_.empty() && declines_router(lineup_.seats[Step::route]))
      lineup_.seats[Step::route] = open_seat("cpu", "route", worker_);
    if (!lineup_.exchange && world_size() > 0) take("exchange", exchange_name);
    return std::move(lineup_);
  }

 private:
  void take(const std::string& place, const std::string& tier) {
    if (place == "exchange") {
      lineup_.exchange = {tier, open_exchange(tier)};
      return;
    }
    const Seat seat = open_seat(tier, place, worker_);
    if (&stage_of(place) == &route_info()) return take_router(place, seat);
    const auto wanted = parse_name<Step>(place, "a place");
    if (wanted == Step::norm && !layer_.norm) {
      throw bad_input("{} has no norm for {} to take: record it with its norm, or give --model", layer_.fixture.name,
                      tier);
    }
    if (is_of_layout(wanted) && world_size() > 0)
      throw bad_input("under torchrun an exchange takes the place of {}: leave it out, or run without torchrun", tier);
    bool has_a_place = false;
    for (const Step step : all_steps) {
      const bool is_offered = step == wanted || (wanted == Step::layout && is_of_layout(step));
      if (!is_offered || !(seat.info.does(name_of(step)) || !seat.info.unavailable.empty())) continue;
      lineup_.seats[step] = seat;
      has_a_place = true;
    }
    if (!has_a_place) {
      throw bad_input("{} is a {} tier, and cannot take the place of {} in a layer: verify it with --stage {}", tier,
                      *seat.info.stage, place, *seat.info.stage);
    }
  }

  // A logits tier and a gate make one pair, in whichever order they come.
  void take_router(const std::string& place, const Seat& seat) {
    const std::string half = place == "route" ? seat.info.stage.value_or(place) : place;
    (half == "gate" ? gate_ : router_) = seat.tier;
    if (half == "route") gate_.clear();
    if (place == "logits" && gate_.empty()) gate_ = route_info().pair->gpu_tier;
  }

  // Ours stays where the engine's gate has no adapter.
  void take_engines_router(const std::string& engine) {
    const Seat seat = open_seat(engine, "route", worker_);
    if (!declines_router(seat)) take_router("route", seat);
  }

  bool declines_router(const Seat& seat) {
    if (!seat.info.unavailable.empty()) return false;
    const std::vector<int64_t> token = layer_.tokens_at(0, 1);
    const std::shared_ptr<Trial> trial = layer_.router_on(token, gather_rows(layer_.fixture.tokens.hidden, token));
    return std::ranges::all_of(std::array{1, 128}, [&](int64_t size) {
      const Case which{seat.tier, "route", size, layer_.launch};
      return !worker_.on(trial->problem(which)).declines(which).empty();
    });
  }

  const Layer& layer_;
  WorkerClient& worker_;
  Lineup lineup_;
  std::string router_, gate_;
};

}  // namespace

Seat built_in_seat(Step step, WorkerClient& worker) {
  using Names = std::pair<const char*, const char*>;
  // With a row for each slot, so that no sum depends on the ranks.
  if (step == Step::experts) return open_seat(std::string(cpu_experts_name) + "?per_slot=true", "experts", worker);
  const auto [on_gpu, on_cpu] = step == Step::norm    ? Names{gpu_norm_name, cpu_norm_name}
                                : step == Step::route ? Names{"auto", "cpu"}
                                : step == Step::align ? Names{gpu_align_name, cpu_align_name}
                                                      : Names{gpu_layout_name, cpu_layout_name};
  const Seat seat = open_seat(on_gpu, name_of(step), worker);
  return seat.info.unavailable.empty() ? seat : open_seat(on_cpu, name_of(step), worker);
}

const Seat* Lineup::seat_of(Step step) const {
  if (exchange && is_of_layout(step)) return step == Step::layout ? nullptr : &*exchange;
  return seats.contains(step) ? &seats.at(step) : nullptr;
}

TierInfo Lineup::info() const {
  TierInfo whole{.stage = layer_info().name};
  for (const Step step : all_steps) {
    const Seat* seat = seat_of(step);
    if (seat == nullptr) continue;
    if (seat->info.device == Device::gpu) whole.device = Device::gpu;
    if (whole.unavailable.empty() && !seat->info.unavailable.empty())
      whole.unavailable = fmt::format("{}, for {}: {}", seat->tier, name_of(step), seat->info.unavailable);
    whole.files.insert(seat->info.files.begin(), seat->info.files.end());
    for (const std::string& warning : seat->info.warnings) add_once(whole.warnings, warning);
  }
  return whole;
}

Lineup open_lineup(const std::string& name, const Layer& layer, WorkerClient& worker) {
  Seating seating(layer, worker);
  for (const TierLink& link : parse_tier_name(name, &layer_info()).links) seating.add(link);
  return std::move(seating).finish();
}

}  // namespace routerlab::layer
