// The launcher behind prologue() for a plan that is fused.
#pragma once

#include "kernels/prologue/prologue.h"

namespace routerlab::kernels {

constexpr int max_fused_tokens = 64;
constexpr int max_fused_pairs = 256;  // with more, the tables take a launch of their own

// The ids' place in the mailbox follows the parts.
constexpr size_t id_mail_bytes = max_fused_pairs * sizeof(int32_t);

// Whether such a plan takes these steps into its launch.
bool fuses_norm(const Prologue& prologue);
bool fuses_tables(const Prologue& prologue);

bool can_fuse(const Prologue& prologue, const Plan& plan);

cudaError_t fused_prologue(const Prologue& prologue, const Plan& plan, const LaunchOptions& options);

}  // namespace routerlab::kernels
