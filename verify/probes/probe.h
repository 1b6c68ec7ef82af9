// A probe: its inputs, how they are launched, and the kind of fault that it looks for. docs/probes.md has the table.
#pragma once

#include <functional>

#include "runtime/protocol/launches.h"
#include "verify/engine/trial.h"

namespace routerlab {

class Subject;

namespace probes {

struct Attempt {
  Case which;
  Launches launches;
  std::string how;  // such as "with a row stride of 3072"; empty for plain launches
};
using Attempts = std::vector<Attempt>;

// Launches that cover the trial's tokens, at sizes that reach each of the tier's kernels.
Attempts every_token(const Subject& subject, Trial& trial);

struct Probe {
  const char* name;
  FaultKind kind;  // unknown where the outputs must tell
  // From ordinary_tokens of the fixture's. Null for those themselves. Nothing where the probe does not apply.
  std::function<Trials(const Trial& ordinary)> trials;
  // Nothing for a tier that the probe does not apply to.
  Attempts (*attempts)(const Subject&, Trial&) = every_token;
  bool may_refuse = false;  // an error that harms nothing counts as declining
  bool by_default = true;
  bool is_finding = false;    // no engine or trainer launches a kernel in this way
  bool spoils_rows = false;   // some tokens are not finite, and must leave the bits of the others alone
  bool keeps_checks = false;  // wrong values count against the stage's own checks too

  Check check() const { return kind == FaultKind::races ? checks::races : checks::probes; }
};

// The probes of every stage, with a stage's own in their places among them.
std::vector<Probe> with_common_probes(const std::vector<Probe>& own, const std::vector<Probe>& own_findings = {});

// What a stage sees in the outputs of a probe, beyond whether they are right.
class Examiner {
 public:
  virtual ~Examiner() = default;

  // Whether wrong values are to be told in a remark, and not failed.
  virtual bool excuses(Trial& /*trial*/, const RunReply& /*reply*/) { return false; }
  // Why wrong values mean that the tier cannot take this probe, or nothing.
  virtual std::string rules_out(Trial& /*trial*/, const RunReply& /*reply*/) { return {}; }
  // Whether wrong values are of the kind that the probe looks for.
  virtual bool is_its_kind(Trial& /*trial*/, const RunReply& /*reply*/) { return true; }
  // Of outputs that pass: a finding, or nothing.
  virtual std::string look_closer(Trial& /*trial*/, const RunReply& /*reply*/, const Judgement& /*judgement*/) {
    return {};
  }
  virtual std::vector<std::string> remarks() const { return {}; }
};

}  // namespace probes
}  // namespace routerlab
