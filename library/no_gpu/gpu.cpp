#include "library/gpu.h"

#include <stdexcept>

namespace routerlab::library {
namespace {

constexpr const char* reason = "routerlab was built without CUDA: build it again where nvcc is found, or use the CPU";

}  // namespace

size_t workspace_bytes(const RouterSpec& /*spec*/, int64_t /*tokens*/) { throw std::runtime_error(reason); }
void route_on_gpu(const Arguments& /*arguments*/, const rl_route_call& /*call*/, const Allocator& /*allocator*/) {
  throw std::runtime_error(reason);
}

size_t align_workspace_bytes(int /*experts*/) { return 0; }
void align_on_gpu(const AlignArguments& /*arguments*/, const rl_align_call& /*call*/) {
  throw std::runtime_error(reason);
}

}  // namespace routerlab::library
