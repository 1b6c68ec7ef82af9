#pragma once

#include "core/tensor/view.h"

namespace routerlab::gpu {

// `to` is fp32.
void widen_rows(const View& from, const View& to);

// From first byte to last.
void read_through(const void* memory, size_t bytes);

// With bf16 values of both signs around 1. Zeros draw less power than real data, and so run at a higher clock.
void fill_with_noise(void* memory, size_t bytes);

struct SpinReport {
  int64_t cycles;
  int64_t nanoseconds;
  int64_t longest_pause_ns;
};

// One thread that reads the time until so much of it has passed.
void spin(int64_t nanoseconds, SpinReport* report);

}  // namespace routerlab::gpu
