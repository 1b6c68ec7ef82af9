// For builds without a CUDA toolkit, where no GPU tier opens and so nothing here is reached.
#include "runtime/worker/gpu_timing.h"

namespace routerlab::gpu {
namespace {

[[noreturn]] void absent() { throw std::logic_error(unavailable_reason()); }

}  // namespace

void produce(const View& /*to*/, const View& /*from*/, bool /*pdl*/) { absent(); }
void read_through(const void* /*memory*/, size_t /*bytes*/) { absent(); }
std::unique_ptr<Graph> capture(const std::function<void()>& /*work*/) { absent(); }
void mark() { absent(); }
std::vector<TracedCall> trace(const std::function<void()>& /*work*/) { absent(); }

}  // namespace routerlab::gpu
