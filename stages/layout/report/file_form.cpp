#include "stages/layout/report/file_form.h"

#include <algorithm>

#include "reports/files/file_json.h"
#include "stages/layout/info.h"
#include "stages/layout/results.h"

namespace routerlab {
namespace {

// The load's tables and bars index these lists.
void require_whole(const Load& load) {
  const auto is_list = [](const std::vector<int64_t>& counts) {
    constexpr int64_t most = int64_t{1} << 48;
    return !counts.empty() && std::ranges::min(counts) >= 0 && std::ranges::max(counts) < most;
  };
  bool whole = is_list(load.expert_pairs) && !load.by_ranks.empty();
  for (const RankLoad& one : load.by_ranks) {
    for (const auto* list : {&one.experts, &one.pairs, &one.tokens, &one.dispatch_bytes, &one.combine_bytes})
      whole &= is_list(*list) && std::ssize(*list) == one.ranks;
    whole &= one.by_batch_size.size() == load.by_ranks.front().by_batch_size.size();
  }
  if (!whole) throw bad_input("its \"load\" lacks a count for an expert or a rank");
}

void upgrade_tier(Json& tier) {
  for (Json* failure : items_of(tier, "failures"))
    (*failure)["message"] = fmt::format("{} ({})", failure->value("message", ""), failure->value("where", ""));
  if (items_of(tier, "failures").empty()) return;
  tier["faults"] = Json::array({{{"found_by", tier["failures"].at(0).value("check", "")},
                                 {"diagnosis", tier.value("cause", "")},
                                 {"where", tier.value("wrong_sizes", "")}}});
}

void upgrade_timing(Json& timing, const LayoutRun& run) {
  const Parallelism& spread = run.parallelism;
  const int ranks = timing.value("ranks", 1);
  std::string stage = timing.value("step", layout_info().name);
  if (spread.ranks.size() > 1 || spread.placements.size() > 1) stage += ", " + counted(ranks, "rank");
  if (ranks > 1 && spread.placements.size() > 1) stage += ", " + timing.value("placement", "");
  timing["stage"] = stage;
  timing["samples"] = items_of(timing, "rounds_us").size();
}

// Gives a run that has only the stage's keys those of the common form.
void upgrade(Json& run, const LayoutRun& own) {
  for (Json* tier : items_of(run, "tiers")) upgrade_tier(*tier);
  for (Json* timing : items_of(run, "timings")) upgrade_timing(*timing, own);
  if (own.routing_faults.empty()) return;
  run["tiers"].push_back({{"name", own.routing},
                          {"device", Device::recording},
                          {"verdict", Verdict::fail},
                          {"reason", own.routing_faults.front()}});
}

}  // namespace

void to_layout_file(Json& file) {
  file["written_by"] = file["format"] == profile_format ? "router-profile" : "router-verify";
  for (Json* run : runs_in(file)) {
    fill_in(*run, LayoutRun().packed().with(Details::of({{"timings", Json::array()}})).json());
    for (Json* tier : items_of(*run, "tiers")) {
      fill_in(*tier, LayoutTierDetails().packed().json());
      fill_in(*tier, {{"checks", Json::array()}, {"failures", Json::array()}, {"findings", Json::array()}});
    }
  }
}

void from_layout_file(Json& file) {
  const bool is_old = !file.contains("written_by");
  bool is_profile = file.value("written_by", "") == "router-profile";
  for (Json* run : runs_in(file)) {
    const LayoutRun own = LayoutRun::of(Details::of(*run));
    if (own.load) require_whole(*own.load);
    for (Json* tier : items_of(*run, "tiers")) tier->update(LayoutTierDetails::of(Details::of(*tier)).packed().json());
    if (!is_old) continue;
    upgrade(*run, own);
    is_profile |= own.load.has_value();
  }
  file["format"] = is_profile ? profile_format : verify_format;
}

}  // namespace routerlab
