#include "reports/files/results_json.h"

#include "core/results/timing_json.h"
#include "core/support/files.h"
#include "reports/files/file_json.h"
#include "reports/pages/profile/crossovers.h"
#include "reports/stage_report.h"

namespace routerlab {
namespace {

Details details_among(const Json& object, const Json& known) {
  Json others = Json::object();
  for (const auto& [key, value] : object.items()) {
    if (!known.contains(key)) others[key] = value;
  }
  return others.empty() ? Details() : Details::of(std::move(others));
}

}  // namespace

// The keys of a type's details stand beside its own.
#define JSON_WITH_DETAILS(Type, ...)                                                        \
  static void to_json(Json& nlohmann_json_j, const Type& nlohmann_json_t) {                 \
    nlohmann_json_j = nlohmann_json_t.details.json();                                       \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__))                \
  }                                                                                         \
  static void from_json(const Json& nlohmann_json_j, Type& nlohmann_json_t) {               \
    const Type nlohmann_json_default_obj{};                                                 \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_FROM_WITH_DEFAULT, __VA_ARGS__)) \
    static const Json known = nlohmann_json_default_obj;                                    \
    nlohmann_json_t.details = details_among(nlohmann_json_j, known);                        \
  }

ROUTERLAB_JSON(Failure, check, batch_size, token, expert, message)
ROUTERLAB_JSON(CheckResult, check, verdict, faults, detail)
JSON_WITH_DETAILS(CaseResult, batch_size, verdict, reason, rows, outputs_hash, from_main_case, kernels)
ROUTERLAB_JSON(LateLoad, batch_size, modules_loaded, files_compiled, cost_ms)
ROUTERLAB_JSON(ProbeResult, name, verdict, exemption, baseline_fails_too, detail, finding)
ROUTERLAB_JSON(Fault, kind, found_by, diagnosis, saved, replay, where)
ROUTERLAB_JSON(BitClass, batch_sizes, from_first_class, kernels)
ROUTERLAB_JSON(Rebatching, name, difference)
ROUTERLAB_JSON(InvarianceAudit, classes, rebatchings, ulp_histogram, tokens, tokens_at_risk)
JSON_WITH_DETAILS(TierResult, name, stage, device, named, verdict, reason, cases_run, cases_declined, files,
                  declares_invariant, batch_invariant, main_batch_size, checks, cases, late_loads, failures, notes,
                  probes, faults, invariance, unread, findings, relies_on, probe_cost)
ROUTERLAB_JSON(PairResult, first, second, difference)
JSON_WITH_DETAILS(VerifyRun, fixture, tokens, tiers, pairs, chunk_tokens, baseline, tokens_unjudged, stage)
ROUTERLAB_JSON(ChunkResult, fixture, first_token, run)
ROUTERLAB_JSON(Shard, index, count, settings, tokens, required_audits, chunks)
ROUTERLAB_JSON(VerifyResults, command, environment, runs, by_layer, shard, missing_shards, warnings)

ROUTERLAB_JSON(Interval, low, high)
ROUTERLAB_JSON(Floor, method, median_us)
ROUTERLAB_JSON(ClockRates, lowest_mhz, median_mhz, rated_mhz)
ROUTERLAB_JSON(Crossover, from, to, last_size, next_size, estimate)
ROUTERLAB_JSON(Dispatch, stage, method, tiers, crossovers)
JSON_WITH_DETAILS(Timing, tier, stage, method, batch_size, median_us, lower_quartile_us, upper_quartile_us, samples,
                  baseline, speedup, kernels, kernel_times, rounds_us, speedup_interval, verdict, bytes, flops, limit,
                  limit_us)
JSON_WITH_DETAILS(ProfiledTier, name, stage, device, named, verdict, reason, cases_run, cases_declined, files, notes)
JSON_WITH_DETAILS(ProfileRun, fixture, pdl, weight_copies, rotation_bytes, cold_weights, tiers, timings, floors,
                  ceilings, clock, warnings, stage)
ROUTERLAB_JSON(ProfileResults, command, environment, runs)

ROUTERLAB_JSON(Change, kind, batch_sizes, message)
ROUTERLAB_JSON(RegressionLimits, slowdown_percent, host_slowdown_percent, error_factor, regressions_only)
ROUTERLAB_JSON(SpeedChange, stage, method, batch_size, before_us, after_us, verdict)
ROUTERLAB_JSON(ErrorChange, measure, before, after, regressed)
ROUTERLAB_JSON(TierComparison, before, after, outputs_compared, kernels_compared, changes, notes, speeds, errors,
               verdict_worsened)
ROUTERLAB_JSON(RunComparison, fixture, tiers, tokens, conditions, stage)
ROUTERLAB_JSON(ComparedSide, files, command, environment)
ROUTERLAB_JSON(Comparison, command, before, after, runs, missing_runs, warnings, limits)

namespace {

constexpr uintmax_t max_results_bytes = uintmax_t{1} << 30;

const StageInfo& stage_in(const Json& file) {
  const Json& runs = file.at("runs");
  return stage_of(runs.empty() ? "" : runs.at(0).value("stage", ""));
}

// A run without a stage is of the first.
Json without_usual_stage(Json file) {
  for (Json* run : runs_in(file)) {
    if (&stage_of(run->value("stage", "")) == known_stages().front()) run->erase("stage");
  }
  return file;
}

std::string results_text(Json file, const char* format) {
  const StageReport& report = report_of(stage_in(file).name);
  file["format"] = format;
  report.to_file(file);
  return labelled_text(without_usual_stage(std::move(file)),
                       report.file_format().empty() ? format : report.file_format());
}

// The printers take a file to be of one stage, and each step to be one of that stage's.
void settle_steps(Json& file, const StageInfo& stage) {
  const auto settle = [&](Json& holder) {
    if (holder.value("stage", "").empty()) holder["stage"] = stage.name;
    if (&stage_of(holder["stage"]) != &stage)
      throw bad_input("it is of the {}, and holds the stage {}", stage.noun, holder["stage"].dump());
  };
  for (Json* run : runs_in(file)) {
    settle(*run);
    for (const char* list : {"tiers", "timings"}) {
      for (Json* item : items_of(*run, list)) settle(*item);
    }
    run->erase("dispatches");  // they follow from the timings
  }
}

Results results_from(Json file) {
  const bool labelled = file.is_object() && file.contains("format") && file["format"].is_string();
  const std::string format = labelled ? file["format"].get<std::string>() : "";
  const auto owner = std::ranges::find_if(known_stages(), [&](const StageInfo* stage) {
    return !format.empty() && report_of(stage->name).file_format() == format;
  });
  if (format != verify_format && format != profile_format && owner == known_stages().end()) {
    throw bad_input("its \"format\" is neither {} nor {}: give a file that --json wrote", verify_format,
                    profile_format);
  }
  if (!file.contains("format_version") || !file["format_version"].is_number_integer() || file["format_version"] < 1) {
    throw bad_input("its \"format_version\" is not a whole number from 1 up");
  }
  if (file["format_version"] > results_format_version) {
    throw bad_input("it has format version {}, and this routerlab reads up to {}: use a newer routerlab",
                    file["format_version"].dump(), results_format_version);
  }
  if (!file.contains("runs")) throw bad_input("it has no \"runs\"");
  const StageInfo& stage = owner == known_stages().end() ? stage_in(file) : **owner;
  report_of(stage.name).from_file(file);
  settle_steps(file, stage);
  if (file["format"] == verify_format) return file.get<VerifyResults>();
  return file.get<ProfileResults>();
}

// Without the library's "[json.exception.parse_error.101] ", or its quotation of bytes that may be binary.
std::string_view cause_of(const Json::exception& error) {
  std::string_view cause = error.what();
  cause.remove_prefix(cause.find(' ') + 1);
  return cause.substr(0, cause.find("; last read"));
}

}  // namespace

std::string to_json_text(const VerifyResults& results) { return results_text(results, verify_format); }

std::string to_json_text(const ProfileResults& results) {
  Json file = results;
  for (size_t i = 0; i < results.runs.size(); ++i) file["runs"][i]["dispatches"] = best_dispatches(results.runs[i]);
  return results_text(std::move(file), profile_format);
}

std::string to_json_text(const Comparison& comparison) {
  Json file = without_usual_stage(comparison);
  file["changed"] = changed(comparison);
  file["regressed"] = regressed(comparison);
  return labelled_text(std::move(file), "routerlab-compare");
}

Results parse_results(std::string_view text, std::string_view source) {
  try {
    return results_from(Json::parse(text));
  } catch (const Json::exception& error) {
    throw bad_input("cannot read {} as results: {}. Give a whole file that --json wrote", source, cause_of(error));
  } catch (const Error& error) {
    throw bad_input("cannot read {} as results: {}", source, error.what());
  }
}

Results read_results(const std::filesystem::path& path) {
  return parse_results(read_text_file(path, max_results_bytes), path.string());
}

}  // namespace routerlab
