#include "cli/profile/tune_command.h"

#include "core/model/router.h"
#include "core/support/files.h"
#include "core/support/progress.h"
#include "stages/route/info.h"
#include "stages/route/tuner.h"

namespace routerlab::cli {
namespace {

Table table_of(const std::vector<Tuned>& tuned) {
  Table table{{{"stage"},
               {"M", Content::numbers},
               {"quickest plan"},
               {"us", Content::numbers},
               {"next"},
               {"us", Content::numbers}},
              {}};
  for (const auto& [best, runner_up] : tuned) {
    std::vector<Cell>& cells = table.rows.emplace_back();
    cells = {{best.which.routes ? "route" : "logits"}, {std::to_string(best.which.tokens)}};
    for (const auto& row : {std::optional(best), runner_up}) {
      if (row) cells.insert(cells.end(), {{kernels::plan_name(row->plan)}, {fmt::format("{:.2f}", row->microseconds)}});
    }
  }
  return table;
}

}  // namespace

ExitCode tune(const std::string& path, const RunOptions& options, int rounds) {
  const StageInfo& stage = options.stage().info();
  if (&stage != &route_info())
    throw bad_input("--tune is for the router, and does nothing for the {}: leave it out", stage.noun);
  options.require_outputs_writable({}, path);
  const bool exists = std::filesystem::is_regular_file(path) && !std::filesystem::is_empty(path);
  kernels::TuningTable table = exists ? kernels::TuningTable::from_file(path) : kernels::TuningTable();
  if (!table.error().empty()) throw bad_input("{}, under another name or after removing this file", table.error());

  constexpr int64_t tokens = 256;  // repeated for larger batches
  WorkerClient worker({.timeout_seconds = options.timeout_seconds});
  for (const FixtureSource& source : options.source.sources(tokens)) {
    const FixtureSummary summary = source.outline;
    const std::vector<int64_t> usual = {1, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192};
    const std::unique_ptr<Setup> setup = options.set_up(source, false, false, usual);
    const ProfileSettings settings{.stage = &stage,
                                   .batch_sizes = setup->batch_sizes,
                                   .step = options.chosen_step(),
                                   .launch = options.launch_settings(*setup),
                                   .quick = options.quick,
                                   .rounds = rounds};
    const std::vector<Tuned> tuned =
        tune_router(*setup->trial(source.open(), 0, std::min(summary.tokens, tokens)), summary.spec, settings, worker);
    std::vector<kernels::TuningRow> rows;
    rows.reserve(tuned.size());
    for (const Tuned& one : tuned) rows.push_back(one.best);
    table.replace(rows);
    write_text_file(path, table.text());

    Document report;
    report.heading(1, fmt::format("{} on {}", describe_shape(summary.spec), worker.environment().gpu));
    report.table(table_of(tuned));
    fmt::print("{}", to_terminal(report, stdout_takes_colour()));
  }
  tell("wrote {}. Set ROUTERLAB_TUNING to its path to use it", path);
  return ExitCode::ok;
}

}  // namespace routerlab::cli
