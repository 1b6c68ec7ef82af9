// What the results of both commands share. docs/results.md describes them as JSON.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "core/model/router_spec.h"
#include "core/results/details.h"
#include "core/results/stage_info.h"

namespace routerlab {

constexpr int results_format_version = 1;

enum class Verdict { pass, fail, crashed, unsupported, skipped };
constexpr auto enum_names(Verdict /*tag*/) { return std::array{"pass", "fail", "crashed", "unsupported", "skipped"}; }

enum class Device { cpu, gpu, recording };
constexpr auto enum_names(Device /*tag*/) { return std::array{"cpu", "gpu", "recording"}; }

enum class Origin { unknown, recorded, imported, synthetic };
constexpr auto enum_names(Origin /*tag*/) { return std::array{"unknown", "recorded", "imported", "synthetic"}; }

struct Environment {
  std::string gpu;            // empty without one
  std::string no_gpu_reason;  // empty with one
  int compute_capability = 0;
  int multiprocessors = 0;
  int64_t l2_bytes = 0;
  std::string cpu;
  int threads = 0;
  std::map<std::string, std::string> versions;   // of routerlab, the driver, and each library and package in use
  std::map<std::string, std::string> libraries;  // the CUDA libraries really loaded, and from where
};

struct FixtureSummary {
  std::string name;
  Origin origin = Origin::unknown;
  std::string model;
  std::string revision;
  std::string layer;
  std::string license;
  std::string hash;
  int64_t tokens = 0;
  RouterSpec spec;
};

// One kernel, memset or memcpy of a call.
struct KernelLaunch {
  std::string name;
  std::array<int, 3> grid{};
  std::array<int, 3> block{};
  int registers = 0;
  int shared_bytes = 0;

  bool operator==(const KernelLaunch&) const = default;
};

// What a tier was made from: the name and hash of each file. A name alone does not tell two builds apart.
using TierFiles = std::map<std::string, std::string>;
constexpr std::string_view built_in_file = "librouterlab_worker.so";

// Of those that both know. A module that another tier had already loaded is in neither's list.
inline std::vector<std::string> changed_files(const TierFiles& before, const TierFiles& after) {
  std::vector<std::string> changed;
  for (const auto& [name, hash] : before) {
    if (after.contains(name) && after.at(name) != hash) changed.push_back(name);
  }
  return changed;
}

template <class Value>
void raise_to(Value& largest, Value other) {
  if (largest < other) largest = other;
}

// A limit of a tier, outside the inputs that serving or training produces. It fails the tier only under --strict.
struct Finding {
  std::string name;  // of the probe
  std::string text;
};

// What every tier's result opens with.
struct TierOutcome {
  std::string name;
  std::string stage;  // the step that it covers
  Device device = Device::cpu;
  bool named = false;  // by the user, and not through "all"
  Verdict verdict = Verdict::skipped;
  std::string reason;  // for every verdict but pass
  int cases_run = 0;
  int cases_declined = 0;
  TierFiles files;
};

}  // namespace routerlab
