#include "cli/verify/verify_flags.h"

#include <CLI/CLI.hpp>

namespace routerlab::cli {

void add_verify_flags(CLI::App& app, VerifyOptions& options) {
  options.add_flags(app);
  app.add_option("--checks", options.checks,
                 "Of the stage's own, such as logits, and guards, determinism, invariance, probes, races (the default) "
                 "and warmup; or all. A router's backward pass is checked only by gradients")
      ->type_name("LIST");
  app.add_option("--probes", options.probes, "Only these probes; or default; or all, which adds large-offsets")
      ->type_name("LIST");
  app.add_option("--waive", options.waived_probes, "Probes to leave out, which the report then shows as waived")
      ->type_name("LIST");
  app.add_option("--baseline", options.baseline, "Mark the probes that this tier fails too")->type_name("TIER");
  app.add_flag("--sweep", options.sweep, "Synthetic routers of awkward shapes, and every preset")
      ->excludes("--fixture", "--model", "--hidden", "--experts", "--top-k");
  app.add_option("--save-failures", options.failure_folder,
                 "Where each failure is saved as a small fixture; or none (default: routerlab-failures)")
      ->type_name("FOLDER");
  app.add_flag("--require-invariant", options.require_invariant, "Fail any tier whose bits change with the batch size");
  app.add_flag("--strict", options.strict,
               "Fail a tier for a finding too: a limit outside what serving or training needs");
  app.add_option("--save-outputs", options.outputs_path, "Write the fixture with what the tiers returned")
      ->type_name("FILE");
  app.add_option("--expect-kernel", options.expected_kernels,
                 "Fail unless this kernel runs at these sizes, as in tinygemm:1-128")
      ->type_name("[TIER=]NAME:SIZES");
  app.add_option_function<std::string>(
         "--shard", [&](const std::string& text) { options.shard = text; },
         "Do only part I of N, counting from 1; router-report merge joins the parts' --json files")
      ->type_name("I/N")
      ->excludes("--save-outputs");
  app.add_option("--trace", options.trace_path, "Audit a torch profiler trace in place of running tiers")
      ->type_name("FILE")
      ->excludes("--fixture", "--model", "--tiers", "--checks", "--save-outputs", "--require-invariant",
                 "--batch-sizes", "--shard", "--probes", "--waive", "--baseline", "--sweep");
}

}  // namespace routerlab::cli
