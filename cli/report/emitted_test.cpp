#include "cli/report/emitted_test.h"

#include <poll.h>

#include "core/support/files.h"
#include "core/support/text.h"
#include "reports/files/results_json.h"
#include "runtime/client/process.h"
#include "runtime/protocol/tier_name.h"
#include "stages/route/info.h"

namespace routerlab::cli {
namespace {

constexpr int patience_seconds = 600;  // the one call may have to compile the kernel
constexpr uintmax_t most_bytes = 1 << 20;

// The results, cut down to the first run in which the candidate ran, and to its own result there.
VerifyResults only_run_of(const std::string& candidate, const Evidence& evidence) {
  for (const VerifyResults& results : evidence.verified) {
    for (const VerifyRun& run : results.runs) {
      for (const TierResult& tier : run.tiers) {
        if (tier.name != candidate || tier.verdict == Verdict::skipped || tier.verdict == Verdict::unsupported)
          continue;
        require_test_emittable({candidate}, stage_of(run.stage));
        VerifyResults only{.runs = {run}};
        only.runs.front().tiers = {tier};
        return only;
      }
    }
  }
  throw bad_input("--emit-test needs a result of router-verify in which {} ran", candidate);
}

// Only a profile says what --logits-dtype was.
std::string logits_dtype_of(const Evidence& evidence) {
  for (const ProfileResults& results : evidence.profiled) {
    for (const ProfileRun& run : results.runs) {
      if (std::string dtype = run.details.text("logits_dtype"); !dtype.empty()) return dtype;
    }
  }
  return "fp32";
}

}  // namespace

void require_test_emittable(const std::vector<std::string>& candidates, const StageInfo& stage) {
  if (stage.name != route_info().name)
    throw bad_input("--emit-test writes a test of a router's logits, gate or route, and not of the {}", stage.noun);
  if (candidates.size() != 1) throw bad_input("--emit-test writes a test of one kernel: name one --candidate");
  const std::vector<TierChoice> choices = parse_tier_name(candidates.front(), &stage).choices();
  const TierChoice& first = choices.front();
  if (choices.size() != 1 || !first.file().ends_with(".py") || first.first > 0 || first.last < max_batch_size) {
    throw bad_input(
        "--emit-test needs a candidate of the form FILE.py:FUNC, and '{}' is not. A test without routerlab cannot call "
        "a built-in tier, a peer, a C plug-in, a pair or a dispatch: write a Python function that calls your kernel",
        candidates.front());
  }
}

std::string emitted_test(const std::string& candidate, const Evidence& evidence, const std::string& path) {
  const TemporaryFolder folder;
  write_text_file(folder.path() / "verify.json", to_json_text(only_run_of(candidate, evidence)));
  const TierChoice choice = parse_tier_name(candidate).first.front();
  Program program = python_module("routerlab.emit");
  program.arguments.insert(program.arguments.end(),
                           {folder.path(), choice.target, choice.parameters, logits_dtype_of(evidence), path});
  ChildProcess python(program);
  pollfd closed{python.socket(), POLLIN};
  const bool in_time = poll(&closed, 1, 1000 * patience_seconds) != 0;
  const std::string end = python.finish(in_time ? 5 : 0);

  if (const auto test = folder.path() / "test.py"; exists(test)) return read_text_file(test, most_bytes);
  for (const auto& [name, code] : {std::pair{"refused", ExitCode::bad_input}, {"unable", ExitCode::machine_unable}}) {
    if (exists(folder.path() / name))
      throw Error(code, "--emit-test wrote no test: " + read_text_file(folder.path() / name, most_bytes));
  }
  throw machine_unable("--emit-test wrote no test: {}, which calls {} once, {}", program.arguments.front(), candidate,
                       in_time ? end : fmt::format("gave no answer in {} s", patience_seconds));
}

}  // namespace routerlab::cli
