// A layer's experts, as a checkpoint holds them (docs/experts.md).
#pragma once

#include "core/tensor/tensors.h"

namespace routerlab {

constexpr int max_intermediate = 32768;
constexpr int64_t max_expert_bytes = int64_t{8} << 30;  // of one layer
constexpr int mxfp4_block = 32;                         // values that share a scale
constexpr int mxfp4_scale_bias = 127;

enum class ExpertDType { bf16, mxfp4 };
constexpr auto enum_names(ExpertDType /*tag*/) { return std::array{"bf16", "mxfp4"}; }

enum class Activation { silu, clamped_swiglu };
constexpr auto enum_names(Activation /*tag*/) { return std::array{"silu", "clamped-swiglu"}; }

struct ExpertsSpec {
  int experts = 0;
  int hidden = 0;
  int intermediate = 0;
  ExpertDType dtype = ExpertDType::bf16;
  Activation activation = Activation::silu;
  double alpha = 1;  // both are for the clamped SwiGLU
  double limit = 0;
  bool interleaved = false;  // gate and linear rows alternate, gate first. Else the gate's half comes first
  bool has_w13_bias = false;
  bool has_w2_bias = false;

  bool is_packed() const { return dtype == ExpertDType::mxfp4; }
  int64_t gate_row(int64_t unit) const { return interleaved ? 2 * unit : unit; }
  int64_t linear_row(int64_t unit) const { return interleaved ? 2 * unit + 1 : intermediate + unit; }
  // Multiplications for one token in one expert.
  int64_t products() const { return int64_t{3} * hidden * intermediate; }
  int64_t bytes_of_one() const { return is_packed() ? products() / 2 + products() / mxfp4_block : 2 * products(); }
};

// One matrix for each expert. Each member has a row for each expert.
struct Projection {
  int64_t rows = 0, columns = 0;  // of one expert's matrix
  Matrix values;                  // bf16; or bytes of two E2M1 values, the first in the low nibble
  Matrix scales;                  // of MXFP4 only: each block's exponent plus 127
  Matrix bias;                    // fp32. It may be absent

  // Dequantised, which is exact.
  void read_row(int64_t expert, int64_t row, float* target) const;
};

// Its matrices are shared, so a copy of it is cheap, and holds the same bytes.
struct Experts {
  ExpertsSpec spec;
  Projection w13;  // [2 I, H]
  Projection w2;   // [H, I]

  // Of zeros, to be filled.
  static Experts blank(const ExpertsSpec& spec);
  // Without a copy of the bytes.
  Experts run(int first, int count) const;
  // With one.
  Experts gathered(std::span<const int64_t> some) const;
};

// Throws bad_input for a setting that no kernel could take, and beyond the limits. `owner` names them in the error.
void validate(const ExpertsSpec& spec, std::string_view owner);

// "128 mxfp4 experts, I 2880, clamped SwiGLU (alpha 1.702, limit 7), interleaved, biases"
std::string describe_experts(const ExpertsSpec& spec);

}  // namespace routerlab
