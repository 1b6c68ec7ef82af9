// How a tensor core adds 16-bit products to an fp32 sum, in integer arithmetic. NVIDIA does not promise this; it was
// reverse-engineered (Fasi, Higham, Mikaitis and Pranesh; Khattak and Mikaitis), and the GPU tests hold it to the card.
#pragma once

#include "core/tensor/dtype.h"

namespace routerlab::kernels {

struct TensorCore {
  int block_columns;   // products added at once
  int kept_bits;       // bits kept below the largest term's exponent
  int least_exponent;  // stands in for the largest term's, if that is smaller
};

constexpr TensorCore hopper_tensor_core{16, 25, -133};
constexpr TensorCore ampere_tensor_core{8, 24, -132};  // not measured here

// One chain from zero over `length` columns. x and w hold values of `type`, widened.
float tensor_core_chain(TensorCore core, DType type, const float* x, const float* w, int length);

// A dot product in the canonical order, without the bias. `type` is that of w: x has it too, or is bf16 if w is fp32.
float canonical_dot(TensorCore core, DType type, const float* x, const float* w, int length);

}  // namespace routerlab::kernels
