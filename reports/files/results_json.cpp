#include "reports/files/results_json.h"

#include "core/support/files.h"
#include "reports/files/profile_json.h"

namespace routerlab {

ROUTERLAB_JSON(Precision, logits, scores, weights)
ROUTERLAB_JSON(Failure, check, batch_size, token, expert, message)
ROUTERLAB_JSON(CheckResult, check, verdict, faults, detail)
ROUTERLAB_JSON(LogitErrors, count, rms, max_absolute, max_ut, max_ulp, max_share_of_tolerance)
ROUTERLAB_JSON(RoutingAgreement, tokens, same, near_ties, faults, max_near_tie_margin)
ROUTERLAB_JSON(WeightErrors, count, max_absolute, max_relative)
ROUTERLAB_JSON(Difference, tokens, logits, logits_differing, max_ulp, ulp_dtype, max_absolute, rerouted, reordered,
               reweighted)
ROUTERLAB_JSON(CaseResult, batch_size, verdict, reason, rows, outputs_hash, from_main_case, kernels, max_logit_error,
               max_weight_error)
ROUTERLAB_JSON(LateLoad, batch_size, modules_loaded, files_compiled, cost_ms)
ROUTERLAB_JSON(ProbeResult, name, verdict, exemption, baseline_fails_too, detail, finding)
ROUTERLAB_JSON(Fault, kind, found_by, diagnosis, saved, replay, where)
ROUTERLAB_JSON(BitClass, batch_sizes, from_first_class, kernels)
ROUTERLAB_JSON(Rebatching, name, difference)
ROUTERLAB_JSON(InvarianceAudit, classes, rebatchings, ulp_histogram, tokens, tokens_at_risk)
ROUTERLAB_JSON(TierResult, name, stage, device, named, verdict, reason, cases_run, cases_declined, files, precision,
               declaration, declares_invariant, batch_invariant, main_batch_size, checks, logit_errors, routing,
               weight_errors, cases, late_loads, failures, notes, probes, faults, invariance, unread, findings,
               relies_on, probe_cost)
ROUTERLAB_JSON(PairResult, first, second, difference)
ROUTERLAB_JSON(VerifyRun, fixture, tokens, tiers, pairs, chunk_tokens, baseline, tokens_unjudged)
ROUTERLAB_JSON(ChunkResult, fixture, first_token, run)
ROUTERLAB_JSON(Shard, index, count, settings, tokens, required_audits, chunks)
ROUTERLAB_JSON(VerifyResults, command, environment, runs, by_layer, shard, missing_shards, warnings)

ROUTERLAB_JSON(RouteFlip, token, cause, only_first, only_second, margin, beyond_tolerance)
ROUTERLAB_JSON(RecordingSide, fixture, recording)
ROUTERLAB_JSON(RecordingComparison, command, first, second, two_inputs, same_router, has_weights, difference,
               inputs_differing, max_input_difference, max_weight_difference, flips_by_cause, flips_beyond_tolerance,
               flips)

namespace {

constexpr const char* verify_format = "routerlab-verify";
constexpr const char* profile_format = "routerlab-profile";
constexpr uintmax_t max_results_bytes = uintmax_t{1} << 30;

std::string labelled_text(Json json, const char* format) {
  json["format"] = format;
  json["format_version"] = results_format_version;
  return json_text(json, 1) + "\n";
}

Results results_from(const Json& json) {
  const bool labelled = json.is_object() && json.contains("format") && json["format"].is_string();
  const std::string format = labelled ? json["format"].get<std::string>() : "";
  if (format == "routerlab-layout") throw bad_input("a run with --ep wrote it, and only routers' results can be read");
  if (format != verify_format && format != profile_format) {
    throw bad_input("its \"format\" is neither {} nor {}: give a file that --json wrote", verify_format,
                    profile_format);
  }
  if (!json.contains("format_version") || !json["format_version"].is_number_integer() || json["format_version"] < 1) {
    throw bad_input("its \"format_version\" is not a whole number from 1 up");
  }
  if (json["format_version"] > results_format_version) {
    throw bad_input("it has format version {}, and this routerlab reads up to {}: use a newer routerlab",
                    json["format_version"].dump(), results_format_version);
  }
  if (!json.contains("runs")) throw bad_input("it has no \"runs\"");
  if (format == verify_format) return json.get<VerifyResults>();
  return json.get<ProfileResults>();
}

// Without the library's "[json.exception.parse_error.101] ", or its quotation of bytes that may be binary.
std::string_view cause_of(const Json::exception& error) {
  std::string_view cause = error.what();
  cause.remove_prefix(cause.find(' ') + 1);
  return cause.substr(0, cause.find("; last read"));
}

}  // namespace

std::string to_json_text(const VerifyResults& results) { return labelled_text(results, verify_format); }
std::string to_json_text(const ProfileResults& results) { return labelled_text(results, profile_format); }

std::string to_json_text(const Comparison& comparison) { return labelled_text(comparison, "routerlab-compare"); }

std::string to_json_text(const RecordingComparison& comparison) {
  return labelled_text(comparison, "routerlab-recordings");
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
