// Seeded stand-ins, for a fixture that has no experts.
#pragma once

#include "core/model/experts.h"
#include "core/results/results.h"

namespace routerlab::experts {

struct ModelExperts {
  ExpertsSpec spec;
  std::string lacks;  // the model's own activation, where SiLU stands in for it
};

// Those of the preset that has the fixture's name, or else its shape. Any other gets I = 512 and SiLU.
ModelExperts experts_of_model(const FixtureSummary& fixture);

// The clamped SwiGLU brings all of gpt-oss's form: interleaved rows and both biases.
ExpertsSpec with_activation(ExpertsSpec spec, Activation activation);

// An expert's values depend on its number and the seed, on any machine.
Experts synthesize(const ExpertsSpec& spec, uint64_t seed);

// The rows of w2, with their biases, are from 2^-24 to 2^7 times as large. For MXFP4, whose codes it shares.
Experts with_wide_scales(Experts experts);

}  // namespace routerlab::experts
