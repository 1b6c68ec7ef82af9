// What a command asks of its worker, and what comes back.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "core/results/results.h"
#include "core/tensor/tensors.h"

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
  // Absent for a tier that does the first step of a pair or the whole, and shows which by what it returns.
  std::optional<std::string> stage;
  Device device = Device::cpu;
  bool batch_invariant = false;
  std::string unavailable;                           // why this machine cannot run it
  std::map<std::string, std::string> preconditions;  // the probes that it is not meant to pass, and why
  TierFiles files;
  std::vector<std::string> other_steps;  // that it does too
  std::vector<std::string> warnings;     // for the user and the report

  bool does(const std::string& step) const { return stage == step || std::ranges::count(other_steps, step) > 0; }
};

// All that a stage gives the worker.
struct Problem {
  Details settings;
  Signature tensors;
  std::vector<const Matrix*> values;  // of each. Null for an output
  std::shared_ptr<const void> owner;  // of the values
  bool rewrites = false;              // its constants are written over the last problem's, if they have those shapes
  double weight_share = 1;            // of the weights' bytes, the least that a call reads

  // The spec gets the matrix's shape.
  void add(TensorSpec spec, const Matrix& matrix) {
    spec.shape = dense(matrix.dtype(), matrix.rows(), matrix.columns());
    spec.per_token &= !is_constant(spec.role);
    tensors.push_back(std::move(spec));
    values.push_back(&matrix);
  }
  void add_output(TensorSpec spec) {
    tensors.push_back(std::move(spec));
    values.push_back(nullptr);
  }
};

// How every case of a run is launched.
struct LaunchSettings {
  std::map<std::string, DType> dtypes;  // of the tensors whose type a tier leaves open
  int64_t row_stride = 0;               // of the stage's own first input, if that is strided; 0 for dense rows
  bool pdl = true;
  // Both in elements, of the tier's first input.
  int64_t row_gap = 0;       // added to the stride
  int64_t input_offset = 0;  // of the first row from an aligned address
};

// One of the ways in which a stage runs a batch, such as dispatch on 8 ranks. It decides the problem.
struct Variant {
  std::string step;   // empty for the one that was asked for
  std::string label;  // "8 ranks", if that is needed to tell it from the others
  Details details;
  bool probed = true;  // by the engine's probes

  bool operator==(const Variant&) const = default;
};

// One tier doing one step at one batch size.
struct Case {
  std::string tier;
  std::string stage;  // the step
  int64_t batch_size = 1;
  LaunchSettings settings;
  Variant variant;  // the worker is not told

  Case at(int64_t size) const { return {tier, stage, size, settings, variant}; }
};

// The results of some launches, one after the other. Row r is token r modulo the number of tokens.
struct Returned {
  Tensors tensors;
  int64_t rows = 0;
  std::vector<Details> declarations;  // of each tier that was launched

  // Both are only for results that are per token.
  Returned gather(std::span<const int64_t> some) const {
    Returned part{{}, std::ssize(some), declarations};
    for (const auto& [name, matrix] : tensors) part.tensors[name] = gather_rows(matrix, some);
    return part;
  }
  Returned first(int64_t count) const { return gather(run_of(0, std::min(count, rows))); }
  bool operator==(const Returned&) const = default;
};

struct RunReply {
  Returned outputs;
  Case which;
  int64_t launches = 1;
  // Where each launch's rows end in the outputs that have any_length. Launches have equal shares of the others.
  std::map<std::string, std::vector<int64_t>> ends;
  std::string stage;                  // the step that the named tiers covered
  Signature signature;                // of the first of them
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
