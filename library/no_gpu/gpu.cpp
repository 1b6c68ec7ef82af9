#include "library/gpu.h"

#include <stdexcept>

namespace routerlab::library {
namespace {

constexpr const char* reason = "routerlab was built without CUDA: build it again where nvcc is found, or use the CPU";

}  // namespace

size_t workspace_bytes(const RouterSpec& /*spec*/, int64_t /*tokens*/) { throw std::runtime_error(reason); }
size_t align_workspace_bytes(int /*experts*/) { return 0; }
void run_on_gpu(const Arguments& arguments, const rl_route_call& /*call*/, const Allocator& /*allocator*/) {
  if (!arguments.is_empty()) throw std::runtime_error(reason);
}

}  // namespace routerlab::library
