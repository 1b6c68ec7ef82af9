#include "cli/common/run_options.h"

#include <fcntl.h>

#include <CLI/CLI.hpp>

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

}  // namespace

void RunOptions::add_flags(CLI::App& app) {
  source.add_flags(app);
  app.add_option("--tiers", tiers, "Names, all, peers, recorded:NAME, FILE.so or FILE.py:FUNC (default: all)")
      ->type_name("LIST");
  app.add_option("--batch-sizes", batch_sizes, "Such as 1,8,16-32")->type_name("LIST");
  app.add_option("--logits-dtype", logits_dtype, "bf16, fp16 or fp32, for the tiers that leave it open (default: fp32)")
      ->type_name("TYPE");
  app.add_option("--stage", stage, "Only this stage: logits, gate or route")->type_name("STAGE");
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

std::optional<Stage> RunOptions::chosen_stage() const {
  return stage.empty() ? std::nullopt : std::optional(parse_name<Stage>(stage, "--stage"));
}

LaunchSettings RunOptions::launch_settings(const RouterSpec& spec) const {
  if (row_stride > 0 && row_stride < spec.hidden) {
    throw bad_input("--row-stride is {}, less than the hidden size: give at least {}", row_stride, spec.hidden);
  }
  const DType usual = spec.hidden == 0 ? spec.input_dtype : DType::fp32;
  return {logits_dtype.empty() ? usual : parse_float_dtype(logits_dtype, "--logits-dtype"), row_stride, !no_pdl};
}

std::vector<int64_t> RunOptions::chosen_batch_sizes(const RouterSpec& spec, int64_t lowest,
                                                    std::vector<int64_t> usual) const {
  const int64_t highest = std::min({int64_t{max_batch_size}, max_fixture_logits / spec.experts,
                                    max_fixture_inputs / std::max<int64_t>({1, spec.hidden, row_stride})});
  if (!batch_sizes.empty()) return parse_number_list(batch_sizes, lowest, highest, "--batch-sizes");
  std::sort(usual.begin(), usual.end());
  usual.erase(std::unique(usual.begin(), usual.end()), usual.end());
  std::erase_if(usual, [&](int64_t size) { return size > highest; });
  return usual;
}

std::vector<ListedTier> RunOptions::listed_tiers(const FixtureSource& fixture) const {
  try {
    return routerlab::list_tiers(tiers, fixture.recordings);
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
  for (const RegisteredTier& tier : registered_tiers()) {
    if (tier.kind == TierKind::peer) {
      table.rows.push_back({{tier.name}, {}, {}, {tier.description}, {"a peer: runs if its package is installed"}});
      continue;
    }
    const TierInfo info = worker.open(tier.name);
    table.rows.push_back({{tier.name},
                          {info.stage ? name_of(*info.stage) : ""},
                          {name_of(info.device)},
                          {tier.description},
                          {info.unavailable.empty() ? "runs" : info.unavailable}});
  }
  Document document;
  document.table(std::move(table));
  document.list({"FILE.so, FILE.py:FUNC: your own kernel", "recorded:NAME: outputs stored in the fixture",
                 "A+B: logits from A, then the gate B", "A@1-16/B: A for 1 to 16 tokens, else B",
                 "A?key=value: a parameter", "all: every built-in tier and recording. peers: every peer",
                 "--ep 8 --list-tiers: the tiers of the steps after routing"});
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
