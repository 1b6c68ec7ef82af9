#include "cli/report/pull_request/runs.h"

#include <algorithm>
#include <set>

#include "cli/report/pull_request/lineup.h"
#include "cli/report/pull_request/sibling.h"
#include "core/support/files.h"
#include "core/support/names.h"
#include "reports/pages/sections.h"

namespace routerlab::cli {
namespace {

constexpr double usual_peer_seconds = 20;

// As the commands spell them in their results.
std::vector<std::string> spelt_names(const std::string& list, const StageInfo& stage) {
  std::vector<std::string> names;
  for (const ListedTier& tier : list_tiers(list, stage)) names.push_back(tier.name);
  return names;
}

std::string list_of(const std::set<int64_t>& sizes) {
  std::string list = format_number_list({sizes.begin(), sizes.end()});
  std::erase(list, ' ');
  return list;
}

// r.csv gives r-verify.csv.
std::string path_for(const std::string& kind, const std::string& path) {
  if (path.empty()) return {};
  std::filesystem::path changed = path;
  return changed.replace_filename(fmt::format("{}-{}{}", changed.stem().string(), kind, changed.extension().string()));
}

std::string kept_path(const std::string& kind, const std::string& folder) {
  return folder.empty() ? "" : std::filesystem::path(folder) / (kind + ".json");
}

// "--sweep" gives "sweep".
std::string kind_of(const std::string& own_run) { return own_run.substr(2); }

VerifyResults verify(Words words, Absence absence = Absence::is_an_error) {
  return std::get<VerifyResults>(run_sibling("router-verify", std::move(words), absence));
}

std::vector<const TierResult*> results_of(const VerifyResults& verified) {
  std::vector<const TierResult*> all;
  for (const VerifyRun& run : verified.runs) {
    for (const TierResult& tier : run.tiers) {
      if (tier.device != Device::recording && (tier.cases_run > 0 || has_failed(tier))) all.push_back(&tier);
    }
  }
  return all;
}

// The step that all the candidates do, if a stage's steps are alternatives.
std::optional<std::string> common_step(const std::vector<const TierResult*>& candidates, const StageInfo& stage) {
  std::set<std::string> steps;
  for (const TierResult* tier : candidates) steps.insert(tier->stage);
  if (!stage.pair || steps.empty()) return std::nullopt;
  if (steps.size() == 1) return *steps.begin();
  return steps.contains(stage.pair->second) ? std::nullopt : std::optional(stage.name);
}

void require_timed(const ProfileResults& profiled, const std::string& name) {
  std::string reason;
  for (const ProfileRun& run : profiled.runs) {
    const auto tier = std::ranges::find(run.tiers, name, &ProfiledTier::name);
    if (tier->verdict == Verdict::pass || has_failed(*tier)) return;
    reason = tier->reason;
  }
  throw machine_unable("{} could not be timed, so there is no body: {}", name, reason);
}

}  // namespace

Runs::Runs(const PullRequestOptions& options) : options_(options), flags_(options.run) {
  if (options.candidates.empty())
    throw bad_input("give --candidate TIER to run it, or else the --json files of router-verify and router-profile");
  if (flags_.has("--shard"))
    throw bad_input("a body needs a whole run: give --shard to router-verify, and the merged results to pr");
  if (flags_.has("--tune"))
    throw bad_input("a body times what is already tuned: run router-profile --tune first, and set ROUTERLAB_TUNING");
  if (flags_.has("--trace") && !flags_.has("--expect-kernel"))
    throw bad_input("--trace needs to know what should run: add --expect-kernel NAME:SIZES");
  if (!options.stage.empty()) flags_.set("--stage", options.stage);
  flags_.set("--tiers", options.candidates + (options.baseline.empty() ? "" : "," + options.baseline));
  const ProfileOptions parsed = flags_.profile_options();
  stage_ = &parsed.stage().info();
  candidates_ = spelt_names(options.candidates, *stage_);
  if (!options.baseline.empty()) {
    const std::vector<std::string> names = spelt_names(options.baseline, *stage_);
    if (names.size() != 1) throw bad_input("--baseline is '{}': name one tier", options.baseline);
    baseline_ = names.front();
    if (candidates_ == names) throw bad_input("the candidate and the baseline are both '{}'", baseline_);
  }
  peers_ = !options.peers.empty() ? options.peers : parsed.quick ? "none" : "peers";
  if (lower_case(peers_) == "none") peers_.clear();
  possible_tiers();  // for a mistake in --peers
}

std::vector<std::string> Runs::possible_tiers() const {
  std::vector<std::string> names = spelt_names("all,peers" + (peers_.empty() ? "" : "," + peers_), *stage_);
  names.insert(names.end(), candidates_.begin(), candidates_.end());
  if (!baseline_.empty()) names.push_back(baseline_);
  return names;
}

std::vector<std::string> Runs::inputs() const {
  std::vector<std::string> paths = flags_.verify_options().source.fixture_paths();
  std::ranges::copy(files_of_tiers(flags_.value("--tiers") + "," + peers_), std::back_inserter(paths));
  paths.insert(paths.end(), {shipped_fixture_path(), flags_.value("--trace")});
  return paths;
}

std::vector<std::string> Runs::outputs() const {
  std::vector<std::string> paths = {flags_.value("--save-outputs")}, kinds = {"verify", "profile"};
  std::ranges::transform(flags_.own_runs(), std::back_inserter(kinds), kind_of);
  for (const std::string& kind : kinds) {
    paths.push_back(kept_path(kind, options_.keep_folder));
    for (const std::string& path : {options_.json_path, options_.exports.csv_path, options_.exports.junit_path})
      paths.push_back(path_for(kind, path));
  }
  return paths;
}

RunFlags Runs::candidate_flags() const {
  RunFlags flags = flags_;
  flags.set("--tiers", options_.candidates);
  // A tier is verified whole, and the main step of a pair would turn away a tier of one half.
  if (!stage_->pair) flags.set("--stage", stage_->name);
  if (stage_->pair && !stage_->is_second(lower_case(options_.stage))) flags.erase("--stage");
  // A list of audits alone adds them to the usual checks, without which nothing could be claimed.
  const std::vector<std::string> checks = split(lower_case(flags.value("--checks")), ',');
  const auto checks_values = [&](const std::string& check) {
    return check == "all" || check == "default" || stage_->is_value_check(std::string(trimmed(check)));
  };
  if (flags.has("--checks") && std::ranges::none_of(checks, checks_values))
    flags.set("--checks", "default," + flags.value("--checks"));
  if (flags.has("--batch-sizes")) return flags;
  // The usual sizes of router-verify cover those of router-profile, but a stage may have sizes of its own.
  const ProfileOptions timing = flags_.profile_options();
  std::set<int64_t> sizes;
  for (const FixtureSource& source : stage_->pair ? std::vector<FixtureSource>() : timing.source.sources(1)) {
    const std::unique_ptr<Setup> setup = timed_setup(timing, source);
    if (setup->usual_batch_sizes().empty()) continue;
    sizes.insert(setup->batch_sizes.begin(), setup->batch_sizes.end());
    for (const int64_t ragged : {3, 17, 129}) sizes.insert(std::min(ragged, setup->batch_sizes.back()));
  }
  if (!sizes.empty()) flags.set("--batch-sizes", list_of(sizes));
  return flags;
}

// The audits and probes that were asked of the candidate are not asked of the others, which need only be right. The
// candidates run again, so that the outputs can be compared.
void Runs::check_the_others(VerifyResults& verified, const ProfileResults& profiled, RunFlags flags) const {
  std::set<int64_t> sizes;
  std::vector<std::string> tiers;
  for (const ProfileRun& run : profiled.runs) {
    for (const Timing& timing : run.timings) {
      sizes.insert(timing.batch_size);
      add_once(tiers, timing.tier);
    }
  }
  if (sizes.empty()) return;
  flags.set("--tiers", join(tiers, ","));
  flags.set("--batch-sizes", list_of(sizes));
  Words words = flags.shared_words();
  words.insert(words.end(), {"--checks", join(stage_->value_checks, ",") + (stage_->per_token ? ",invariance" : ""),
                             "--save-failures", "none"});
  const VerifyResults others = verify(words, Absence::is_allowed);
  verified.environment.versions.insert(others.environment.versions.begin(), others.environment.versions.end());
  for (size_t i = 0; i < std::min(others.runs.size(), verified.runs.size()); ++i) {
    VerifyRun& run = verified.runs[i];
    run.pairs = others.runs[i].pairs;
    for (const TierResult& tier : others.runs[i].tiers) {
      const auto known = std::ranges::find(run.tiers, tier.name, &TierResult::name);
      if (known == run.tiers.end()) {
        run.tiers.push_back(tier);
      } else if (has_failed(tier) && !has_failed(*known)) {
        *known = tier;
      }
    }
  }
}

template <class Kind>
void Runs::keep(Kind& results, const std::string& kind, Delivery& delivery) const {
  results.command = options_.command();
  const std::string json = to_json_text(results);
  for (const std::string& path : {kept_path(kind, options_.keep_folder), path_for(kind, options_.json_path)})
    delivery.file(path, [&]() -> const std::string& { return json; });
  ExportOptions{path_for(kind, options_.exports.csv_path), path_for(kind, options_.exports.junit_path)}.write(json,
                                                                                                              delivery);
}

Evidence Runs::gather(ContestChoice& choice, Delivery& delivery) const {
  RunFlags checking = candidate_flags();
  LineupRequest wanted{candidates_, baseline_, peers_, options_.peer_seconds.value_or(usual_peer_seconds)};
  std::unique_ptr<WorkerClient> trial_worker = start_trial_worker(wanted, *stage_);
  VerifyResults verified = verify(checking.verify_words());
  keep(verified, "verify", delivery);
  Evidence evidence;
  for (const std::string& flag : flags_.own_runs()) {
    checking.erase("--save-outputs");
    keep(evidence.verified.emplace_back(verify(checking.own_run_words(flag))), kind_of(flag), delivery);
  }

  RunFlags timing = flags_;
  const std::vector<const TierResult*> ran = results_of(verified);
  if (!choice.stage) choice.stage = common_step(ran, *stage_);
  if (choice.stage) timing.set("--stage", *choice.stage);
  if (choice.method == Method::eager && !timing.has("--methods")) timing.set("--methods", "eager,span");
  if (std::ranges::all_of(ran, [](const TierResult* tier) { return has_failed(*tier); })) wanted.peers.clear();
  wanted.device = ran.empty() ? Device::cpu : ran.front()->device;
  if (choice.method == Method::eager) wanted.method = Method::eager;
  const Lineup lineup = choose_lineup(timing.profile_options(), wanted, std::move(trial_worker));
  choice.baseline = lineup.baseline;
  choice.candidates = candidates_;

  std::vector<std::string> tiers = {options_.candidates};
  tiers.insert(tiers.end(), lineup.peers.begin(), lineup.peers.end());
  timing.set("--tiers", lineup.baseline + "," + join(tiers, ","));
  timing.set("--baseline", lineup.baseline);
  auto profiled = std::get<ProfileResults>(run_sibling("router-profile", timing.profile_words(), Absence::is_allowed));
  require_timed(profiled, lineup.baseline);
  for (ProfileRun& run : profiled.runs) lineup.note_in(run);
  keep(profiled, "profile", delivery);

  // A baseline that can do any step is checked at the one that was timed.
  if (stage_->is_second(choice.stage.value_or(""))) checking.set("--stage", *choice.stage);
  check_the_others(verified, profiled, checking);
  keep(verified, "verify", delivery);
  evidence.verified.insert(evidence.verified.begin(), std::move(verified));
  evidence.profiled.push_back(std::move(profiled));
  return evidence;
}

}  // namespace routerlab::cli
