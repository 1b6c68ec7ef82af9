#include "cli/profile/profile_flags.h"

#include <CLI/CLI.hpp>

namespace routerlab::cli {

void add_profile_flags(CLI::App& app, ProfileOptions& options) {
  options.add_flags(app);
  app.add_option("--baseline", options.baseline, "What speed-ups are over (default: cublas, else the first tier)")
      ->type_name("TIER");
  app.add_option("--methods", options.methods,
                 "For GPU tiers: behind-producer, back-to-back, span, eager (default: the first three)")
      ->type_name("LIST");
  app.add_option("--weights", options.weights, "cold (the default), warm in the L2, or cold,warm")->type_name("LIST");
  app.add_option("--pdl", options.pdl, "Programmatic dependent launch: on (the default), off, or on,off")
      ->type_name("LIST")
      ->excludes("--no-pdl");
  app.add_option("--rounds", options.rounds, "Of interleaved timing; a verdict needs 9 (default: as a pilot run finds)")
      ->check(CLI::Range(1, 10000))
      ->type_name("N");
  CLI::Option* tunes =
      app.add_option("--tune", options.tuning_table, "Find auto's quickest plans, and add them to this table")
          ->type_name("FILE");
  for (const char* flag : {"--tiers", "--list-tiers", "--baseline", "--methods", "--weights", "--pdl", "--json",
                           "--markdown", "--csv", "--junit", "--svg"}) {
    tunes->excludes(flag);
  }
}

}  // namespace routerlab::cli
