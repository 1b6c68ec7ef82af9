#include "stages/route/recordings/flip.h"

#include <fmt/core.h>

#include <algorithm>

namespace routerlab {
namespace {

bool among(std::span<const int32_t> list, int32_t item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

}  // namespace

Flip describe_flip(const Router& router, const TokenRouting& routing, std::span<const int32_t> ids) {
  const std::vector<double>& ranking = routing.ranking;
  const int32_t missed =
      *std::find_if(routing.ids.begin(), routing.ids.end(), [&](int32_t id) { return !among(ids, id); });
  const auto group_of = [&](int32_t id) { return id / (static_cast<int32_t>(ranking.size()) / router.rule.groups); };
  const auto dropped = [&](int32_t id) {
    return router.rule.drops_groups() && !among(routing.kept_groups, group_of(id));
  };

  // The worst intruder: one from a dropped group, else the lowest ranked.
  int32_t chosen = no_expert;
  for (const int32_t id : ids) {
    if (among(routing.ids, id)) continue;
    if (chosen == no_expert || std::pair(!dropped(id), ranking[id]) < std::pair(!dropped(chosen), ranking[chosen]))
      chosen = id;
  }
  const char* quantity = router.selection_bias ? "biased score" : router.rule.drops_groups() ? "score" : "logit";
  const std::string swap = fmt::format("it chose expert {} ({} {:.9g}) in place of expert {} ({:.9g})", chosen,
                                       quantity, ranking[chosen], missed, ranking[missed]);

  // Keeping another group can also lose an expert without bringing one of its own.
  const std::vector<double>& groups = routing.group_scores;
  int32_t rival = dropped(chosen) ? group_of(chosen) : -1;
  int32_t displaced = routing.kept_groups.empty() ? -1 : routing.kept_groups.back();
  const auto in_missed_group = [&](int32_t id) { return group_of(id) == group_of(missed); };
  const double margin = ranking[missed] - ranking[chosen];
  if (rival < 0 && !groups.empty() && std::none_of(ids.begin(), ids.end(), in_missed_group)) {
    displaced = group_of(missed);
    for (int32_t group = 0; group < std::ssize(groups); ++group) {
      const bool closer = groups[displaced] - groups[group] < (rival < 0 ? margin : groups[displaced] - groups[rival]);
      if (closer && !among(routing.kept_groups, group)) rival = group;
    }
  }
  if (rival < 0) return {chosen, margin, fmt::format("{}, a margin of {:.3g}", swap, margin)};
  const double group_margin = groups[displaced] - groups[rival];
  return {chosen, group_margin,
          fmt::format("{}, as if group {} ({:.9g}) beat group {} ({:.9g}), a margin of {:.3g}", swap, rival,
                      groups[rival], displaced, groups[displaced], group_margin)};
}

}  // namespace routerlab
