// For builds without a CUDA toolkit, where no GPU tier opens and so nothing here is reached.
#include "runtime/worker/timing/gpu_timing.h"

namespace routerlab::gpu {
namespace {

[[noreturn]] void unreachable() { throw std::logic_error(unavailable_reason()); }

}  // namespace

void produce(const View& /*to*/, const View& /*from*/, bool /*pdl*/) { unreachable(); }
void launch_empty(bool /*pdl*/) { unreachable(); }
void empty_l2() { unreachable(); }
void start_clock_probe() { unreachable(); }
double probed_clock_mhz() { unreachable(); }
GpuWatch watch(bool /*count_processes*/) { unreachable(); }
Ceilings measure_ceilings() { unreachable(); }
std::unique_ptr<Graph> capture(const std::function<void()>& /*work*/) { unreachable(); }
void mark() { unreachable(); }
std::vector<TracedCall> trace(const std::function<void()>& /*work*/) { unreachable(); }

}  // namespace routerlab::gpu
