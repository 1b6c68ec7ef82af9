// Every probe: its inputs, how they are launched, and the kind of fault that it looks for. docs/probes.md has the
// table.
#pragma once

#include <string_view>

#include "stages/route/probes/inputs.h"
#include "verify/engine/subject.h"

namespace routerlab::probes {

struct Attempt {
  Case which;
  Launches launches;
  std::string how;  // such as "with a row stride of 3072"; empty for plain launches
};

using Attempts = std::vector<Attempt>;

struct Probe {
  const char* name;
  FaultKind kind;                       // unknown where the outputs must tell
  Trials (*trials)(const References&);  // null for the ordinary tokens
  // Nothing for a tier that the probe does not apply to.
  Attempts (*attempts)(const Subject&, const References&);
  bool may_refuse = false;  // an error that harms nothing counts as declining
  bool by_default = true;
  bool is_finding = false;  // no engine or trainer launches a kernel in this way
  // Of outputs that pass: a finding, or nothing.
  std::string (*look_closer)(const Truth&, const Outputs&) = nullptr;

  Check check() const { return kind == FaultKind::races ? Check::races : Check::probes; }
};

// In the order in which they run.
std::span<const Probe> all_probes();

// Throws bad_input for a name that is no probe's. `where` says what gave it.
void require_probe(const std::string& name, std::string_view where);

// Names, `default` or `all`, with commas.
std::set<std::string> parse_probe_list(std::string_view list, std::string_view flag);

// Both sides of each power of two up to `largest`. Rising.
std::vector<int64_t> sizes_around_powers_of_two(int64_t largest);

}  // namespace routerlab::probes
