// The library's GPU half: gpu/ has it, and no_gpu/ refuses. Failures are thrown.
#pragma once

#include "library/arguments.h"

namespace routerlab::library {

struct Allocator {
  rl_allocate allocate = nullptr;
  void* context = nullptr;
};

size_t workspace_bytes(const RouterSpec& spec, int64_t tokens);
void route_on_gpu(const Arguments& arguments, const rl_route_call& call, const Allocator& allocator);

// 0 without CUDA.
size_t align_workspace_bytes(int experts);
void align_on_gpu(const AlignArguments& arguments, const rl_align_call& call);

}  // namespace routerlab::library
