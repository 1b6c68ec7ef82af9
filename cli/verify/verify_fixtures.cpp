#include "cli/verify/verify_fixtures.h"

#include <algorithm>

#include "core/support/content_hash.h"
#include "core/support/names.h"
#include "core/support/progress.h"
#include "verify/engine/sweep.h"
#include "verify/shards/chunks.h"
#include "verify/shards/shards.h"

namespace routerlab::cli {
namespace {

// Both sides of the sizes at which engines change kernels, and a whole chunk at once. Long batches, whole and ragged,
// cost the most, so of many fixtures only the first of each router gets them.
std::vector<int64_t> usual_batch_sizes(const VerifySettings& settings, int64_t tokens, bool long_batches) {
  std::vector<int64_t> sizes = batch_sizes_to_audit(settings.expected_kernels);
  sizes.insert(sizes.end(), {1, 16, 17, 128, 129, std::min<int64_t>(tokens, usual_chunk_tokens)});
  if (settings.quick) return sizes;
  sizes.insert(sizes.end(), {2, 3, 8, 32, 64, 256, 512, 513});
  if (!long_batches) return sizes;
  sizes.insert(sizes.end(), {1031, 3001, 4099});
  sizes.insert(sizes.end(), usual_timed_sizes.begin(), usual_timed_sizes.end());
  return sizes;
}

void save_outputs(const Trial& trial, const std::vector<TierOutputs>& returned, const std::string& command,
                  const std::string& path) {
  Fixture fixture = trial.evidence();
  std::vector<Recording> outputs;
  for (const TierOutputs& tier : returned) {
    const std::string name = tier.name.substr(tier.name.starts_with(recording_prefix) ? recording_prefix.size() : 0);
    Recording& recording = outputs.emplace_back(trial.as_recording(name, tier.main.first(trial.tokens())));
    recording.batch_sizes = tier.batch_sizes;
    for (const auto& [size, other] : tier.differing)
      recording.differing[size] = trial.as_recording(name, other.first(trial.tokens())).outputs;
  }
  // A tier that ran now replaces an earlier recording of its name.
  std::stable_partition(outputs.begin(), outputs.end(), [](const Recording& one) { return !one.batch_sizes.empty(); });
  fixture.recordings.clear();
  std::set<std::string> names;
  for (Recording& recording : outputs) {
    if (names.insert(recording.name).second) fixture.recordings.push_back(std::move(recording));
  }
  fixture.provenance["outputs_command"] = command;
  write_fixture(fixture, path);
}

// How one fixture will be verified. Every fixture's is made before any runs, so that bad flags are found at once.
struct FixturePlan {
  std::unique_ptr<Setup> setup;
  int64_t tokens = 0;
  int64_t chunk_tokens = 0;  // 0 for all at once
  VerifySettings settings;
  std::vector<ListedTier> tiers;
};

FixturePlan plan_fixture(const FixtureSource& source, const VerifyOptions& options, VerifySettings settings,
                         bool seen) {
  const RouterSpec& spec = source.outline.spec;
  const int64_t all = source.outline.tokens;
  const int64_t usual_tokens = std::min(all, options.source.tokens().value_or(options.quick ? 512 : all));
  std::unique_ptr<Setup> setup =
      options.set_up(source, true, options.strict, usual_batch_sizes(settings, usual_tokens, !seen && !options.sweep));
  const int64_t tokens = setup->tokens(usual_tokens);
  const StageInfo& stage = settings.judge->info();
  settings.launch = options.launch_settings(*setup);
  settings.batch_sizes = setup->batch_sizes;
  std::vector<ListedTier> tiers = options.listed_tiers(source);
  if (!options.baseline.empty()) {
    const std::vector<ListedTier> baseline = list_tiers(options.baseline, stage, source.recordings);
    if (baseline.size() != 1 || baseline.front().is_recording())
      throw bad_input("--baseline is '{}': name one tier that can be run", options.baseline);
    settings.baseline = baseline.front().name;
    settings.hides_baseline = std::ranges::count(tiers, settings.baseline, &ListedTier::name) == 0;
    if (settings.hides_baseline) tiers.push_back(baseline.front());
  }
  std::vector<std::string> names(tiers.size());
  std::ranges::transform(tiers, names.begin(), &ListedTier::name);
  require_expected_tiers(settings.expected_kernels, names);

  int64_t chunk_tokens = usual_chunk_tokens;
  for (const int64_t size : settings.batch_sizes) chunk_tokens = std::max(chunk_tokens, size);
  if (settings.keep_outputs) {
    const int64_t most = std::min(max_fixture_inputs / std::max(spec.hidden, 1), max_fixture_logits / spec.experts);
    if (tokens > most) {
      throw bad_input("--save-outputs holds every token in memory, and {} are too many: add --tokens {} or fewer",
                      with_commas(tokens), most);
    }
  }
  if (settings.keep_outputs || !stage.per_token || tokens <= chunk_tokens) chunk_tokens = 0;
  return {std::move(setup), tokens, chunk_tokens, std::move(settings), std::move(tiers)};
}

// All that decides a result, by the names that a merge of unlike shards will give. Paths may differ between machines.
std::map<std::string, std::string> shared_settings(const VerifyOptions& options, const VerifySettings& settings,
                                                   const std::vector<FixtureSource>& sources) {
  const StageInfo& stage = settings.judge->info();
  ContentHash fixtures;
  for (const FixtureSource& source : sources)
    fixtures.add(fmt::format("{} {} {}", source.outline.layer, source.outline.tokens, source.sample_hash));
  std::vector<std::string> checks;
  for (const Check& check : stage.all_checks()) {
    if (settings.wants(check)) checks.push_back(check);
  }
  const auto given = [](bool flag) { return flag ? "given" : "not given"; };
  std::map<std::string, std::string> all = {
      {"the fixtures", fmt::format("{}, hash {}", sources.size(), fixtures.hex())},
      {"routerlab's version", ROUTERLAB_VERSION},
      {"--tiers", options.tiers},
      {"--batch-sizes", options.batch_sizes},
      {"--checks", join(checks, ",")},
      {"--probes", options.probes},
      {"--waive", options.waived_probes},
      {"--baseline", options.baseline},
      {"--stage", options.step.empty() && &stage != known_stages().front() ? stage.name : options.step},
      {"--row-stride", std::to_string(options.row_stride)},
      {"--expect-kernel", join(options.expected_kernels, " ")},
      {"--no-pdl", given(options.no_pdl)},
      {"--quick", given(options.quick)},
      {"--strict", given(options.strict)},
      {"--require-invariant", given(options.require_invariant)}};
  for (const StageFlag& flag : stage.flags)
    all[flag.name] = options.stage_flags.contains(flag.name) ? options.stage_flags.at(flag.name) : "";
  return all;
}

// What compares batch sizes, or looks at first calls, is done on a fixture's first chunk.
VerifySettings for_later_chunks(VerifySettings settings) {
  settings.later_chunk = true;
  for (const char* check : {checks::invariance, checks::probes, checks::races, checks::warmup, checks::dispatch})
    settings.checks.erase(check);
  settings.expected_kernels.clear();
  return settings;
}

// Probes depend on the shape and the rule, which a model's layers share, and so do the kernels that a sweep finds.
VerifySettings for_later_layers(VerifySettings settings, const VerifyOptions& options) {
  for (const char* check : {checks::probes, checks::races}) {
    if (!options.asks_for(check)) settings.checks.erase(check);
  }
  if (!options.asks_for(checks::invariance)) settings.swept_devices.clear();
  return settings;
}

// As when a later file turns out to be damaged.
void keep_finished_work(VerifyResults& results, const std::vector<int64_t>& wanted_tokens, const Error& error) {
  for (size_t i = 0; i < results.runs.size(); ++i)
    withhold_passes(results.runs[i], wanted_tokens[i], "the run stopped");
  const size_t untouched = std::erase_if(results.runs, [](const VerifyRun& run) { return run.tokens == 0; });
  results.warnings.push_back(fmt::format("The run stopped early, with {} not begun: {}",
                                         counted(static_cast<int64_t>(untouched), "fixture"), error.what()));
}

std::vector<FixtureSource> sources_for(const VerifyOptions& options) {
  if (!options.sweep) return options.source.sources(options.quick ? 512 : 4096);
  std::vector<FixtureSource> sources;
  for (const Preset& shape : sweep_shapes())
    sources.push_back(options.source.synthetic(shape, options.quick ? 32 : 256));
  return sources;
}

}  // namespace

bool VerifyOptions::asks_for(const Check& check) const {
  return std::ranges::any_of(split(checks, ','), [&](const std::string& piece) {
    const std::string name = lower_case(trimmed(piece));
    return name == check || name == "all";
  });
}

void verify_fixtures(const VerifyOptions& options, const VerifySettings& settings, VerifyResults& results,
                     Delivery& delivery) {
  const std::vector<FixtureSource> sources = sources_for(options);
  results.by_layer = sources.size() > 1 && !options.sweep && !options.source.has_shape();
  if (sources.size() > 1 && settings.keep_outputs)
    throw bad_input("--save-outputs takes one {}", results.by_layer ? "fixture" : "shape: give one value each");

  Shard shard = results.shard.value_or(Shard{});
  shard.settings = shared_settings(options, settings, sources);
  std::vector<FixturePlan> plans;
  for (const FixtureSource& source : sources) {
    const bool seen = results.by_layer && std::ranges::any_of(results.runs, [&](const VerifyRun& earlier) {
                        return earlier.fixture.spec == source.outline.spec;
                      });
    const FixturePlan& plan =
        plans.emplace_back(plan_fixture(source, options, seen ? for_later_layers(settings, options) : settings, seen));
    shard.tokens.push_back(plan.tokens);
    results.runs.push_back({.fixture = plan.setup->source.outline,
                            .chunk_tokens = plan.chunk_tokens,
                            .stage = settings.judge->info().name});
  }

  const std::vector<ChunkRange> chunks = chunks_of(shard, results.runs);
  std::optional<WorkerClient> worker;
  ReadTokens read;
  const auto verify_chunk = [&](const ChunkRange& range) {
    const FixturePlan& plan = plans[range.fixture];
    VerifyRun& total = results.runs[range.fixture];
    if (total.tokens == 0) {
      show_progress("reading " + total.fixture.name);
      read = plan.setup->source.open();
      total.fixture = plan.setup->source.summarize();
    }
    std::vector<ListedTier> tiers = plan.tiers;
    std::erase_if(tiers, [&](const ListedTier& tier) {
      const bool only_compared = plan.settings.hides_baseline && tier.name == plan.settings.baseline;
      return has_crashed(total, tier.name) || (only_compared && range.first_token > 0);
    });
    if (!worker) worker.emplace(options.worker_options(tiers));

    for (const ListedTier& tier : tiers) {
      if (!tier.is_recording()) worker->host_of(tier.name).start();
    }
    show_progress("computing the FP64 reference");
    const std::shared_ptr<Trial> trial = plan.setup->trial(read, range.first_token, range.tokens);
    Verification verification =
        verify_trial(*trial, tiers, range.first_token == 0 ? plan.settings : for_later_chunks(plan.settings), *worker);
    verification.run.stage = total.stage;
    verification.run.details = plan.setup->run_details();
    if (const std::optional<TierOutcome> objection = plan.setup->objection())
      verification.run.tiers.push_back({*objection});
    ChunkResult chunk = place_chunk(std::move(verification.run), range.fixture, range.first_token);
    fold_chunk(total, chunk.run, *settings.judge);
    if (results.shard) shard.chunks.push_back(std::move(chunk));
    if (!settings.keep_outputs) return;
    delivery.attempt([&] { save_outputs(*trial, verification.outputs, results.command, options.outputs_path); });
  };
  for (size_t i = 0; i < chunks.size(); ++i) {
    if (chunks.size() > 1) set_progress_prefix(fmt::format("chunk {} of {}: ", i + 1, chunks.size()));
    try {
      verify_chunk(chunks[i]);
    } catch (const Error& error) {
      if (i == 0 || results.shard) throw;
      keep_finished_work(results, shard.tokens, error);
      delivery.fail(error);
      break;
    }
  }
  if (worker) results.environment = worker->environment();
  if (results.shard) results.shard = std::move(shard);
}

}  // namespace routerlab::cli
