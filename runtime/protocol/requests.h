// What a command asks of its worker, and what comes back.
#pragma once

#include <stdexcept>

#include "core/results/results.h"

namespace routerlab {

// The tier threw, faulted the GPU, killed the worker or did not answer.
struct TierCrash : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// It threw or returned an error, and left the worker and the GPU sound.
struct TierError : TierCrash {
  using TierCrash::TierCrash;
};

struct TierHang : TierCrash {
  using TierCrash::TierCrash;
};

// This measurement cannot be made here, through no fault of the tier's results.
struct NotMeasurable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct TierInfo {
  std::optional<Stage> stage;  // absent for a tier that gives logits or a route, and shows which by what it returns
  Device device = Device::cpu;
  bool batch_invariant = false;
  std::string unavailable;                           // why this machine cannot run it
  std::map<std::string, std::string> preconditions;  // the probes that it is not meant to pass, and why
  TierFiles files;
};

// How every case of a run is launched.
struct LaunchSettings {
  DType logits_dtype = DType::fp32;  // for the tiers that leave it open
  int64_t row_stride = 0;            // of the hidden states; 0 for dense rows
  bool pdl = true;
  // Both in elements, of the hidden states or of a gate's logits.
  int64_t row_gap = 0;       // added to the stride
  int64_t input_offset = 0;  // of the first row from an aligned address
};

// One tier doing one stage at one batch size. A logits tier that is asked for a route gets the built-in gate.
struct Case {
  std::string tier;
  Stage stage = Stage::route;
  int64_t batch_size = 1;
  LaunchSettings settings;
};

// Row r of the outputs is token r modulo the number of tokens.
struct RunReply {
  Outputs outputs;
  Stage stage = Stage::route;         // that the tier itself covered
  DType logits_dtype = DType::fp32;   // that a gate was given
  bool used_own_memory = false;       // and so had no guard bands
  std::vector<std::string> overruns;  // guard bands that were written to
  std::vector<std::string> changed_inputs;
};

struct FirstCallReply {
  int modules_loaded = 0;
  double cost_ms = 0;
};

struct Rotation {
  int copies = 0;
  int64_t bytes = 0;
};

}  // namespace routerlab
