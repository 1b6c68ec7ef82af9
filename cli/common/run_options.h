// The flags that router-verify and router-profile share, and what follows from them.
#pragma once

#include "cli/common/export_options.h"
#include "cli/common/source_options.h"
#include "reports/print/document.h"
#include "runtime/client/tier_list.h"
#include "stages/stage.h"

namespace routerlab::cli {

// What router-profile times by default. router-verify checks each of them, so that a claim of speed rests on a pass.
inline const std::vector<int64_t> usual_timed_sizes = {1, 8, 16, 32, 64, 128, 256, 512, 2048, 8192};

struct RunOptions {
  SourceOptions source;
  std::string tiers = "all";
  std::string baseline;
  std::string batch_sizes;
  std::string step;
  std::map<std::string, std::string> stage_flags;  // that were given
  int64_t row_stride = 0;
  bool no_pdl = false;
  bool quick = false;
  bool list_tiers = false;
  bool details = false;
  double timeout_seconds = 600;
  std::string json_path;
  std::string markdown_path;
  ExportOptions exports;

  void add_flags(CLI::App& app);

  // Before the run, so that none is lost to a bad path, and no fixture, tier or other input is overwritten.
  void require_outputs_writable(std::vector<std::string> inputs = {}, const std::string& another_output = {}) const;

  // By --stage, else by the name of a tier, else by its flags. Throws bad_input for another stage's flag.
  const Stage& stage() const;
  std::optional<std::string> chosen_step() const;
  // With its batch sizes chosen. `usual_sizes` are the command's own.
  std::unique_ptr<Setup> set_up(const FixtureSource& fixture, bool verifying, bool strict,
                                std::vector<int64_t> usual_sizes) const;
  LaunchSettings launch_settings(const Setup& setup) const { return {setup.dtypes, row_stride, !no_pdl}; }
  std::vector<ListedTier> listed_tiers(const FixtureSource& fixture) const;
  WorkerOptions worker_options(const std::vector<ListedTier>& listed) const;

  // To stdout, and to the files that were asked for.
  void publish(const Document& report, const std::string& json, Delivery delivery = {}) const;
};

// For --list-tiers.
void print_tier_list(const RunOptions& options);

// Also says on stderr why, when it is 3.
ExitCode final_exit_code(const std::vector<TierOutcome>& outcomes);

}  // namespace routerlab::cli
