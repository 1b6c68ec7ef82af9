#include "cli/common/layout_command.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include "core/support/files.h"
#include "core/support/names.h"
#include "reports/files/csv.h"
#include "reports/files/junit.h"
#include "stages/layout/layout_profiler.h"
#include "stages/layout/layout_verifier.h"
#include "stages/layout/load.h"
#include "stages/layout/report/load_report.h"
#include "stages/layout/report/report.h"
#include "stages/layout/routed_tokens.h"

namespace routerlab::cli {
namespace {

constexpr const char* flag_group = "After routing: layout, dispatch and combine";
constexpr std::array shared_flags = {"--fixture",  "--model",      "--hidden",   "--experts",    "--top-k",
                                     "--tokens",   "--seed",       "--tiers",    "--stage",      "--batch-sizes",
                                     "--quick",    "--no-pdl",     "--timeout",  "--list-tiers", "--json",
                                     "--markdown", "--row-stride", "--baseline", "--methods",    "--rounds",
                                     "--csv",      "--junit",      "--svg",      "--details",    "--strict"};

constexpr int64_t max_routed_pairs = int64_t{1} << 27;
constexpr int64_t max_table_elements = int64_t{1} << 27;  // M x R
// M x k x H. A round trip is followed on the host, so it is kept small unless sizes are asked for.
constexpr int64_t max_exchange_elements = int64_t{1} << 27;
constexpr int64_t usual_round_trip_elements = int64_t{1} << 23;

// Empty if the flag was not given, or belongs to the other command.
std::string value_of(const CLI::App& app, const char* flag) {
  const CLI::Option* option = app.get_option_no_throw(flag);
  if (option == nullptr || option->count() == 0) return {};
  return option->results().back();
}

// With hyphens or underscores, and without repeats.
template <NamedEnum Enum>
std::vector<Enum> parse_names(const std::string& list, const char* flag, char wrong, const char* right) {
  std::vector<Enum> values;
  for (const std::string& name : split(list, ',')) {
    const Enum value = parse_name<Enum>(join(split(name, wrong), right), flag);
    if (std::ranges::count(values, value) == 0) values.push_back(value);
  }
  return values;
}

std::optional<LayoutStep> step_named(const std::string& stage) {
  for (const LayoutStep step : {LayoutStep::layout, LayoutStep::dispatch, LayoutStep::combine}) {
    if (name_of(step) == lower_case(trimmed(stage))) return step;
  }
  return std::nullopt;
}

void print_layout_tiers(const RunOptions& options) {
  LayoutClient client({.timeout_seconds = options.timeout_seconds}, {});
  Table table{{{"tier"}, {"what it is", Content::prose}, {"here", Content::prose}}, {}};
  for (const RegisteredTier& tier : registered_layout_tiers()) {
    LayoutTier opened;
    const std::string here = tier.kind == TierKind::peer        ? "a peer: runs if torch is installed"
                             : client.open({tier.name}, opened) ? "runs"
                                                                : opened.reason;
    table.rows.push_back({{tier.name}, {tier.description}, {here}});
  }
  Document document;
  document.table(std::move(table));
  document.list({"FILE.so, FILE.py:FUNC: your own kernel", "all: every built-in tier. peers: every peer"});
  fmt::print("{}", to_terminal(document, stdout_takes_colour()));
}

// Turns the flags into the settings of a run, or refuses them.
class Planner {
 public:
  Planner(bool verifying, const CLI::App& app, const RunOptions& options)
      : verifying_(verifying), app_(app), options_(options) {}

  LayoutRun plan(const FixtureSource& source) const {
    const RouterSpec& spec = source.outline.spec;
    LayoutRun run{.routing = routing(source),
                  .parallelism = parallelism(spec),
                  .pdl = !options_.no_pdl,
                  .strict = verifying_ && app_.count("--strict") > 0};
    run.batch_sizes = batch_sizes(run.parallelism.ranks.back());
    const bool keeps_small = verifying_ && options_.batch_sizes.empty();
    const int64_t most = keeps_small ? usual_round_trip_elements : max_exchange_elements;
    for (const int64_t size : run.batch_sizes) {
      if (spec.hidden > 0 && size * spec.rule.top_k * run.parallelism.rows.padded <= most)
        run.exchange_sizes.push_back(size);
    }
    // The load is that of every token. The checks need no more than their largest batch.
    run.tokens = std::min(source.outline.tokens, options_.source.tokens().value_or(max_file_tokens));
    if (verifying_) run.tokens = std::min(run.tokens, std::max<int64_t>(1, run.batch_sizes.back()));
    if (run.tokens * spec.rule.top_k > max_routed_pairs) {
      throw bad_input("{} has too many tokens for a load report: give --tokens {} or fewer", source.outline.name,
                      max_routed_pairs / spec.rule.top_k);
    }
    for (const Backend backend :
         {Backend::deepep_ht, Backend::deepep_ll, Backend::multiple_of_128, Backend::multiple_of_256}) {
      const std::string obstacle = backend_obstacle(backend, spec, run.parallelism.ranks);
      for (const int bytes : {1, 2, 4}) {
        if (spec.hidden > 0)
          run.paddings.push_back({backend, bytes, padded_hidden(backend, spec.hidden, bytes), obstacle});
      }
    }
    return run;
  }

  LayoutProfileSettings profile_settings() const {
    LayoutProfileSettings settings{{LayoutStep::layout, LayoutStep::dispatch, LayoutStep::combine},
                                   {Method::behind_producer, Method::back_to_back},
                                   {.fixed_rounds = options_.quick ? 3 : 0, .budget_seconds = 0.1}};
    if (const std::optional<LayoutStep> step = step_named(options_.stage)) settings.steps = {*step};
    if (const auto rounds = parse_integer(value_of(app_, "--rounds")))
      settings.rounds.fixed_rounds = static_cast<int>(*rounds);
    if (const std::string list = value_of(app_, "--methods"); !list.empty())
      settings.methods = parse_names<Method>(list, "--methods", '-', "_");
    for (const Method method : settings.methods) {
      if (method != Method::behind_producer && method != Method::back_to_back)
        throw bad_input("with --ep, --methods takes behind-producer and back-to-back, not {}", name_of(method));
    }
    return settings;
  }

 private:
  std::string value_or(const char* flag, const char* usual) const {
    const std::string given = value_of(app_, flag);
    return given.empty() ? usual : given;
  }

  std::string routing(const FixtureSource& source) const {
    std::string name = value_or("--routing", "reference");
    const bool recorded = name.starts_with(recording_prefix) &&
                          std::ranges::count(source.recordings, name.substr(recording_prefix.size())) > 0;
    if (recorded || name == "reference") return name;
    throw bad_input("--routing cannot be '{}': use reference or recorded:NAME. The recordings of {} are {}", name,
                    source.outline.name, source.recordings.empty() ? "none" : join(source.recordings, ", "));
  }

  Parallelism parallelism(const RouterSpec& spec) const {
    Parallelism chosen;
    chosen.ranks = parse_number_list(value_or("--ep", "8"), 1, max_ranks, "--ep");
    if (const std::string text = value_of(app_, "--dp"); !text.empty()) {
      const int64_t ranks = parse_integer(text).value_or(0);
      if (ranks < 1 || ranks > chosen.ranks.back()) {
        throw bad_input("--dp is '{}': it is how many of the ranks of --ep hold tokens, so from 1 to {}", text,
                        chosen.ranks.back());
      }
      chosen.data_ranks = static_cast<int>(ranks);
    }
    chosen.placements = parse_names<Placement>(
        value_or("--placement", verifying_ ? "contiguous,round-robin" : "contiguous"), "--placement", '_', "-");
    chosen.backend = parse_name<Backend>(join(split(value_or("--backend", "deepep-ht"), '_'), "-"), "--backend");
    const std::string type = value_of(app_, "--activation-dtype");
    const DType dtype = type.empty() ? spec.input_dtype : parse_float_dtype(type, "--activation-dtype");
    const std::optional<int> padded = padded_hidden(chosen.backend, spec.hidden, static_cast<int>(size_of(dtype)));
    if (!padded) {
      throw bad_input("H = {} is too wide for {}. Choose another --backend", spec.hidden, backend_rule(chosen.backend));
    }
    if (spec.hidden > 0) chosen.rows = {dtype, spec.hidden, *padded, options_.launch_settings(spec).row_stride};
    return chosen;
  }

  std::vector<int64_t> batch_sizes(int64_t ranks) const {
    if (!options_.batch_sizes.empty()) {
      const int64_t highest = std::min<int64_t>(max_batch_size, max_table_elements / ranks);
      return parse_number_list(options_.batch_sizes, verifying_ ? 0 : 1, highest, "--batch-sizes");
    }
    if (!verifying_)
      return options_.quick ? std::vector<int64_t>{1, 16, 128} : std::vector<int64_t>{1, 8, 32, 128, 512, 2048, 8192};
    return options_.quick ? std::vector<int64_t>{0, 1, 33, 1001}
                          : std::vector<int64_t>{0, 1, 7, 33, 128, 1001, 4099, 20011};
  }

  bool verifying_;
  const CLI::App& app_;
  const RunOptions& options_;
};

void refuse_other_flags(const CLI::App& app, const RunOptions& options, bool verifying) {
  for (const CLI::Option* option : app.get_options()) {
    const std::string name = option->get_name();
    if (option->count() > 0 && option->get_group() != flag_group && std::ranges::count(shared_flags, name) == 0)
      throw bad_input("{} is for routers, and does nothing for the steps after routing: leave it out", name);
  }
  if (verifying && !options.exports.svg_folder.empty())
    throw bad_input("with --ep, only router-profile has something to draw: leave out --svg");
  if (options.stage.empty()) return;
  if (!step_named(options.stage))
    throw bad_input("with --ep, --stage cannot be '{}': use layout, dispatch or combine", options.stage);
  if (verifying && step_named(options.stage) != LayoutStep::layout)
    throw bad_input("dispatch and combine are verified together, in a round trip: use --stage layout");
}

void publish(RunOptions options, const Document& report, const LayoutResults& results) {
  const ExportOptions exports = std::exchange(options.exports, {});  // which knows only routers' results
  Delivery delivery;
  delivery.file(exports.csv_path, [&] { return to_csv(results); });
  delivery.file(exports.junit_path, [&] { return to_junit(results); });
  if (!exports.svg_folder.empty())
    delivery.file(std::filesystem::path(exports.svg_folder) / "load.svg", [&] { return load_picture(results); });
  options.publish(report, to_json_text(results), delivery);
}

}  // namespace

LayoutCommand::LayoutCommand(Kind kind, CLI::App& app, const RunOptions& options)
    : kind_(kind), app_(app), options_(options) {
  const auto add = [&](const char* flag, const char* type, const std::string& help) {
    app.add_option(flag)->description(help)->type_name(type)->group(flag_group);
  };
  add("--ep", "LIST", "Numbers of expert-parallel ranks (default: 8). Any flag of this group selects these steps");
  add("--dp", "N", "How many of the ranks hold tokens (default: all)");
  add("--placement", "LIST",
      fmt::format("contiguous, round-robin (default: {})", kind == Kind::verify ? "both" : "contiguous"));
  add("--backend", "NAME", "Pad rows for deepep-ht (the default), deepep-ll, multiple-of-128, multiple-of-256 or none");
  add("--activation-dtype", "TYPE", "Of the rows that are sent: bf16, fp16 or fp32 (default: the hidden states')");
  add("--routing", "SOURCE", "Of the ids and weights: reference (the default) or recorded:NAME");
}

bool LayoutCommand::wanted() const {
  const auto is_ours = [](const CLI::Option* option) {
    return option->count() > 0 && option->get_group() == flag_group;
  };
  if (std::ranges::any_of(app_.get_options(), is_ours) || step_named(options_.stage)) return true;
  return std::ranges::any_of(split(options_.tiers, ','), [](const std::string& name) {
    const std::string target = lower_case(trimmed(name.substr(0, name.find('?'))));
    return std::ranges::count(registered_layout_tiers(), target, &RegisteredTier::name) > 0;
  });
}

ExitCode LayoutCommand::run(const std::string& command) const {
  const bool verifying = kind_ == Kind::verify;
  refuse_other_flags(app_, options_, verifying);
  if (options_.list_tiers) {
    print_layout_tiers(options_);
    return ExitCode::ok;
  }
  const std::string baseline = value_of(app_, "--baseline");
  if (!baseline.empty()) parse_layout_tier(baseline);
  const std::vector<ListedTier> tiers = list_layout_tiers(baseline + (baseline.empty() ? "" : ",") + options_.tiers);
  options_.require_outputs_writable();
  const Planner planner(verifying, app_, options_);
  const LayoutProfileSettings settings = planner.profile_settings();
  const std::vector<FixtureSource> sources = options_.source.sources(options_.quick || verifying ? 512 : 2048);
  LayoutResults results{command, {}, {}};
  for (const FixtureSource& source : sources) results.runs.push_back(planner.plan(source));

  LayoutClient client(options_.worker_options({}), tiers);
  std::vector<TierOutcome> outcomes;
  for (size_t i = 0; i < sources.size(); ++i) {
    LayoutRun& run = results.runs[i];
    run.fixture = sources[i].summarize();
    const std::string recording = run.routing == "reference" ? "" : run.routing.substr(recording_prefix.size());
    const int64_t rows_kept = verifying && !run.exchange_sizes.empty() ? run.exchange_sizes.back() : 0;
    RoutedTokens routed =
        route_tokens(sources[i].open(), run.fixture.spec, run.tokens, recording, rows_kept, run.parallelism.rows);
    run.routing_faults = find_routing_faults(routed, run.fixture.spec);
    if (!run.routing_faults.empty()) outcomes.push_back({.name = run.routing, .verdict = Verdict::fail});
    if (verifying) {
      verify_layouts(routed, tiers, client, run);
    } else {
      profile_layouts(routed, tiers, settings, client, run);
      run.load = measure_load(routed, run.parallelism, run.batch_sizes);
    }
    outcomes.insert(outcomes.end(), run.tiers.begin(), run.tiers.end());
  }
  results.environment = client.environment();
  publish(options_, verifying ? layout_verify_report(results) : layout_profile_report(results), results);
  return final_exit_code(outcomes);
}

}  // namespace routerlab::cli
