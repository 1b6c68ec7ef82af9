#include "stages/layout/trial.h"

#include <bit>

#include "core/support/names.h"

namespace routerlab {

// The weights stay, so that a kernel cannot pass by giving an unrouted slot its weight of zero.
RoutedTokens LayoutTrial::batch(int64_t size, bool with_rows) const {
  RoutedTokens taken{experts(), batch_of_ids(routed_.ids, size, plan_.ids, experts()),
                     wrapped_rows(routed_.weights, 0, size)};
  if (with_rows) taken.hidden = wrapped_rows(routed_.hidden, 0, size);
  return taken;
}

std::string LayoutTrial::describe(const ExpertPlacement& placed) const {
  return fmt::format("{} {}{}", counted(placed.ranks, "rank"), name_of(placed.placement), remark_on(plan_.ids));
}

std::vector<Variant> LayoutTrial::variants(int64_t batch_size) const {
  const std::vector<ExpertPlacement> placings = plan_.parallelism.placings(experts());
  std::vector<Variant> all;
  for (const LayoutStep step : plan_.steps) {
    if (step != LayoutStep::layout && !plan_.moves_rows(batch_size)) continue;
    for (const ExpertPlacement& placed : placings) {
      // Combine does not know of ranks.
      if (plan_.verifying && step == LayoutStep::combine && placed != placings.back()) continue;
      std::string label = placings.size() > 1 ? counted(placed.ranks, "rank") : "";
      if (!label.empty() && plan_.parallelism.placements.size() > 1) label += " " + name_of(placed.placement);
      if (plan_.verifying) label = step == LayoutStep::layout ? "" : "in " + name_of(step);
      const Details details = {
          {"step", name_of(step)}, {"ranks", int64_t{placed.ranks}}, {"placement", name_of(placed.placement)}};
      // Each placement is probed, since a tier may take only one.
      all.push_back({name_of(step), label, details, placed.ranks == placings.back().ranks});
    }
  }
  return all;
}

LayoutCall& LayoutTrial::call(const Case& which) {
  if (call_ && latest_ == std::pair(which.batch_size, which.variant)) return *call_;
  const Details& chosen = which.variant.details;
  const auto step = parse_name<LayoutStep>(which.variant.step, "a step");
  const ExpertPlacement placed{experts(), static_cast<int>(chosen.number("ranks").value_or(1)),
                               parse_name<Placement>(chosen.text("placement"), "a placement")};
  // The calling rank changes from case to case. The last has the expert map that is least like its global ids.
  const int64_t turn = std::bit_width(static_cast<uint64_t>(which.batch_size)) + static_cast<int64_t>(plan_.ids);
  const int rank = plan_.verifying ? placed.ranks - 1 - static_cast<int>(turn % placed.ranks) : 0;
  call_.reset();
  call_ = std::make_unique<LayoutCall>(
      step, LayoutShape{placed, rank, which.batch_size, static_cast<int>(routed_.ids.columns()), plan_.rows},
      batch(which.batch_size, step != LayoutStep::layout), fmt::format("{}; rank {}", describe(placed), rank));
  latest_ = {which.batch_size, which.variant};
  return *call_;
}

std::shared_ptr<Trial> LayoutTrial::sample(std::span<const int64_t> tokens) const {
  std::vector<int64_t> kept_rows(tokens.begin(), tokens.end());
  for (int64_t& row : kept_rows) row %= std::max<int64_t>(routed_.hidden.rows(), 1);
  return std::make_shared<LayoutTrial>(
      RoutedTokens{experts(), gather_rows(routed_.ids, tokens), gather_rows(routed_.weights, tokens),
                   gather_rows(routed_.hidden, kept_rows)},
      plan_, recall_among(recall_, tokens));
}

Details LayoutTrial::steps_of(const TierInfo& tier) {
  LayoutTierDetails details{.steps = tier.other_steps};
  details.steps.insert(details.steps.begin(), tier.stage.value_or(name_of(LayoutStep::layout)));
  return details.packed().only({"steps"});
}

}  // namespace routerlab
