// For builds without a CUDA toolkit. Every GPU tier is unavailable there, so nothing reaches `absent`.
#include "runtime/worker/gpu.h"

#include "runtime/worker/host.h"

namespace routerlab::gpu {
namespace {

[[noreturn]] void absent() { throw std::logic_error(unavailable_reason()); }

}  // namespace

const std::string& unavailable_reason() {
  static const std::string reason = "routerlab was built without CUDA: install the toolkit and build again";
  return reason;
}

void describe(Environment& environment) { environment.no_gpu_reason = unavailable_reason(); }
bool healthy() { return true; }
void release(void* /*memory*/) noexcept {}

int64_t l2_bytes() { absent(); }
void* stream() { absent(); }
void* allocate(size_t /*bytes*/) { absent(); }
void fill(void* /*memory*/, int /*byte*/, size_t /*bytes*/) { absent(); }
void copy(const View& /*to*/, const View& /*from*/) { absent(); }
void synchronize() { absent(); }
int count_module_loads(const std::function<void()>& /*work*/) { absent(); }

}  // namespace routerlab::gpu

int rl_worker_cuda_version() { return 0; }
