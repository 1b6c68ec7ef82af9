#include "stages/route/recordings/flip.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/model/options.h"

namespace routerlab {
namespace {

bool among(std::span<const int32_t> list, int32_t item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

}  // namespace

Flip describe_flip(const Router& router, const TokenRouting& routing, std::span<const int32_t> ids) {
  const std::vector<double>& ranking = routing.ranking;
  const RoutingRule& rule = router.rule;
  const int size = ranked_experts(rule, std::ssize(ranking)) / rule.groups;
  const auto group_of = [&](int32_t id) { return id / size; };
  const auto dropped = [&](int32_t id) { return rule.drops_groups() && !among(routing.kept_groups, group_of(id)); };

  // The worst intruder: one from a dropped group, else the lowest ranked.
  int32_t chosen = no_expert;
  for (const int32_t id : ids) {
    if (among(routing.ids, id)) continue;
    if (chosen == no_expert || std::pair(!dropped(id), ranking[id]) < std::pair(!dropped(chosen), ranking[chosen]))
      chosen = id;
  }
  // In a group whose quota is filled, it can only have taken the place of one of that group.
  const bool is_full = fills_quota(rule, size, routing.ids, group_of(chosen));
  const int32_t missed = *std::ranges::find_if(
      routing.ids, [&](int32_t id) { return !among(ids, id) && (!is_full || group_of(id) == group_of(chosen)); });
  const char* quantity = rule.bias_on_logits                          ? "biased logit"
                         : router.selection_bias || router.image_bias ? "biased score"
                         : rule.drops_groups()                        ? "score"
                                                                      : "logit";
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
