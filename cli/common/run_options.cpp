#include "cli/common/run_options.h"

#include <fcntl.h>

#include <CLI/CLI.hpp>
#include <set>

#include "core/support/files.h"
#include "core/support/names.h"
#include "runtime/protocol/tier_name.h"

namespace routerlab::cli {
namespace {

constexpr int64_t max_row_stride = int64_t{2} * max_hidden;

// routerlab.verify offers its own process as a worker, for the functions that no other can import: SOCKET,TIER,TIER...
Caller offered_caller() {
  const char* text = std::getenv("ROUTERLAB_CALLER");
  if (text == nullptr) return {};
  const std::vector<std::string> words = split(text, ',');
  const Caller caller{static_cast<int>(parse_integer(words.front()).value_or(-1)), {words.begin() + 1, words.end()}};
  unsetenv("ROUTERLAB_CALLER");
  if (fcntl(caller.socket, F_SETFD, FD_CLOEXEC) != 0)
    throw bad_input("ROUTERLAB_CALLER names no open socket: unset it");
  return caller;
}

// "the layout and the align"
std::string owners_of(const std::string& flag) {
  std::vector<std::string> nouns;
  for (const StageInfo* stage : known_stages()) {
    if (stage->has_flag(flag) && (nouns.empty() || !stage->is_composite())) nouns.push_back("the " + stage->noun);
  }
  return join(nouns, " and ");
}

}  // namespace

void RunOptions::add_flags(CLI::App& app) {
  source.add_flags(app);
  app.add_option("--tiers", tiers, "Names, all, peers, recorded:NAME, FILE.so or FILE.py:FUNC (default: all)")
      ->type_name("LIST");
  app.add_option("--batch-sizes", batch_sizes, "Such as 1,8,16-32")->type_name("LIST");
  std::vector<std::string> steps;
  for (const Stage& one : all_stages()) {
    std::ranges::copy(one.info().steps, std::back_inserter(steps));
    for (const StageFlag& flag : one.info().flags) {
      if (app.get_option_no_throw(flag.name) != nullptr) continue;
      app.add_option_function<std::string>(
             flag.name, [this, &flag](const std::string& value) { stage_flags[flag.name] = value; }, flag.help)
          ->type_name(flag.type)
          ->group(fmt::format("For the {} (each selects that stage)", one.info().noun));
    }
  }
  app.add_option("--stage", step, fmt::format("Only this of {} (default: the router's)", join(steps, ", ")))
      ->type_name("STAGE");
  app.add_option("--row-stride", row_stride, "Elements from one hidden state to the next (default: H)")
      ->check(CLI::Range(int64_t{1}, max_row_stride))
      ->type_name("N");
  app.add_flag("--no-pdl", no_pdl, "Without programmatic dependent launch");
  app.add_flag("--quick", quick, "Fewer tokens and batch sizes: about five seconds");
  app.add_flag("--list-tiers", list_tiers, "Show the tiers, and which can run here");
  app.add_option("--timeout", timeout_seconds, "How long one case may take before it counts as hung (default: 600)")
      ->check(CLI::Range(0.1, 1e6))
      ->type_name("SECONDS");
  app.add_flag("--details", details, "Print everything, and not one screen");
  app.add_option("--json", json_path, "Write the results as JSON")->type_name("FILE");
  app.add_option("--markdown", markdown_path, "Write the report as markdown")->type_name("FILE");
  add_export_flags(app, exports);
}

void RunOptions::require_outputs_writable(std::vector<std::string> inputs, const std::string& another_output) const {
  inputs.push_back(shipped_fixture_path());
  for (const auto& more : {source.fixture_paths(), files_of_tiers(tiers + "," + baseline)})
    inputs.insert(inputs.end(), more.begin(), more.end());
  // Only --tune writes that table.
  const char* tuning = std::getenv("ROUTERLAB_TUNING");
  if (tuning != nullptr)
    require_new_outputs({json_path, markdown_path, exports.csv_path, exports.junit_path}, {tuning});
  require_new_outputs({json_path, markdown_path, exports.csv_path, exports.junit_path, another_output}, inputs);
  exports.require_folder_usable();
}

std::optional<std::string> RunOptions::chosen_step() const {
  return step.empty() ? std::nullopt : std::optional(parse_step(step, "--stage"));
}

const Stage& RunOptions::stage() const {
  const std::vector<Stage>& all = all_stages();
  const std::optional<std::string> named = chosen_step();
  // The first of the stages with the strongest claim is chosen.
  const auto claim = [&](const Stage& one) {
    const StageInfo& info = one.info();
    const bool has_a_tier = std::ranges::any_of(split(tiers, ','), [&](const std::string& name) {
      const RegisteredTier* tier = find_registered(trimmed(name.substr(0, name.find_first_of("?@/"))));
      return tier != nullptr && tier == find_registered(tier->name, &info) && &one != &all.front();
    });
    const auto flags = std::ranges::count_if(stage_flags, [&](const auto& flag) { return info.has_flag(flag.first); });
    return std::tuple(named && &stage_of(*named) == &info, has_a_tier, info.is_composite() ? 0 : flags);
  };
  const Stage& chosen = *std::ranges::max_element(all, {}, claim);
  for (const auto& [flag, value] : stage_flags) {
    if (!chosen.info().has_flag(flag))
      throw bad_input("{} is for {}, and does nothing for the {}: leave it out", flag, owners_of(flag),
                      chosen.info().noun);
  }
  return chosen;
}

std::unique_ptr<Setup> RunOptions::set_up(const FixtureSource& fixture, bool verifying, bool strict,
                                          std::vector<int64_t> usual_sizes) const {
  if (const int hidden = fixture.outline.spec.hidden; row_stride > 0 && row_stride < hidden)
    throw bad_input("--row-stride is {}, less than the hidden size: give at least {}", row_stride, hidden);
  std::unique_ptr<Setup> setup =
      stage().set_up(fixture, {verifying, chosen_step(), stage_flags, source.tokens(), !batch_sizes.empty(), row_stride,
                               source.seed(), quick, strict, !no_pdl});
  if (!batch_sizes.empty()) {
    setup->batch_sizes = parse_number_list(batch_sizes, verifying ? 0 : 1, setup->largest_batch(), "--batch-sizes");
    return setup;
  }
  if (!setup->usual_batch_sizes().empty()) usual_sizes = setup->usual_batch_sizes();
  const std::set<int64_t> sizes(usual_sizes.begin(), usual_sizes.end());
  setup->batch_sizes = {sizes.begin(), sizes.upper_bound(setup->largest_batch())};
  return setup;
}

std::vector<ListedTier> RunOptions::listed_tiers(const FixtureSource& fixture) const {
  const StageInfo& info = stage().info();
  try {
    return routerlab::list_tiers(tiers, info,
                                 info.recorded_datasets.empty() ? std::vector<std::string>() : fixture.recordings);
  } catch (const Error& error) {
    if (source.fixture_paths().size() < 2) throw;
    throw Error(error.code(), fmt::format("{}: {}", fixture.outline.name, error.what()));
  }
}

WorkerOptions RunOptions::worker_options(const std::vector<ListedTier>& listed) const {
  return {.python = needs_python(listed), .timeout_seconds = timeout_seconds, .caller = offered_caller()};
}

void RunOptions::publish(const Document& report, const std::string& json, Delivery delivery) const {
  delivery.file(json_path, [&] { return json; });
  delivery.file(markdown_path, [&] { return to_markdown(report); });
  exports.write(json, delivery);
  delivery.print(details ? report : report.without_folds());
  delivery.finish();
}

void print_tier_list(const RunOptions& options) {
  WorkerClient worker({.timeout_seconds = options.timeout_seconds});
  Table table{{{"tier"}, {"stage"}, {"device"}, {"what it is", Content::prose}, {"here", Content::prose}}, {}};
  const StageInfo& stage = options.stage().info();
  for (const RegisteredTier& tier : stage.tiers) {
    if (tier.kind == TierKind::peer) {
      table.rows.push_back({{tier.name}, {}, {}, {tier.description}, {"a peer: runs if its package is installed"}});
      continue;
    }
    const TierInfo info = stage.is_composite() ? TierInfo{stage.name} : worker.open(tier.name, stage);
    table.rows.push_back({{tier.name},
                          {info.stage.value_or("")},
                          {stage.is_composite() ? "" : name_of(info.device)},
                          {tier.description},
                          {info.unavailable.empty() ? "runs" : info.unavailable}});
  }
  Document document;
  document.table(std::move(table));
  std::vector<std::string> forms = {"FILE.so, FILE.py:FUNC: your own kernel"};
  if (!stage.recorded_datasets.empty()) forms.emplace_back("recorded:NAME: outputs stored in the fixture");
  if (stage.pair) forms.push_back(fmt::format("A+B: {} from A, then the {} B", stage.pair->first, stage.pair->second));
  if (!stage.links.empty()) forms.emplace_back("A+B+C: other stages' tiers, one behind the other");
  if (stage.is_composite()) forms.emplace_back("A+B+STEP=FILE.py:FUNC: other stages' tiers, each in its own place");
  forms.insert(forms.end(), {"A@1-16/B: A for 1 to 16 tokens, else B", "A?key=value: a parameter",
                             "all: every built-in tier and recording. peers: every peer"});
  for (const StageInfo* other : known_stages()) {
    if (other != &stage)
      forms.push_back(fmt::format("--stage {} --list-tiers: the tiers of the {}", other->name, other->noun));
  }
  document.list(forms);
  fmt::print("{}", to_terminal(document, stdout_takes_colour()));
}

ExitCode final_exit_code(const std::vector<TierOutcome>& outcomes) {
  const ExitCode code = exit_code_of(outcomes);
  if (code != ExitCode::machine_unable) return code;
  std::vector<std::string> causes;
  for (const TierOutcome& outcome : outcomes) {
    if (outcome.named && outcome.verdict != Verdict::pass)
      add_once(causes, fmt::format("{} did not run: {}", outcome.name, outcome.reason));
  }
  throw machine_unable("{}", causes.empty() ? "no tier could run here" : join(causes, "\n"));
}

}  // namespace routerlab::cli
