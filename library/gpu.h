// The library's GPU half: gpu/ has it, and no_gpu/ refuses. Failures are thrown.
#pragma once

#include "library/arguments.h"

namespace routerlab::library {

struct Allocator {
  rl_allocate allocate = nullptr;
  void* context = nullptr;
};

size_t workspace_bytes(const RouterSpec& spec, int64_t tokens);
// 0 without CUDA.
size_t align_workspace_bytes(int experts);
// Of `call`, it reads the members that are for the GPU only.
void run_on_gpu(const Arguments& arguments, const rl_route_call& call, const Allocator& allocator);

}  // namespace routerlab::library
