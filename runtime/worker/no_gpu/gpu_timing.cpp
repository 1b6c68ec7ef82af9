// For builds without a CUDA toolkit, where no GPU tier opens and so nothing here is reached.
#include "runtime/worker/timing/gpu_timing.h"

namespace routerlab::gpu {
namespace {

[[noreturn]] void absent() { throw std::logic_error(unavailable_reason()); }

}  // namespace

void produce(const View& /*to*/, const View& /*from*/, bool /*pdl*/) { absent(); }
void launch_empty(bool /*pdl*/) { absent(); }
void empty_l2() { absent(); }
void start_clock_probe() { absent(); }
double probed_clock_mhz() { absent(); }
GpuWatch watch(bool /*count_processes*/) { absent(); }
Ceilings measure_ceilings() { absent(); }
std::unique_ptr<Graph> capture(const std::function<void()>& /*work*/) { absent(); }
void mark() { absent(); }
std::vector<TracedCall> trace(const std::function<void()>& /*work*/) { absent(); }

}  // namespace routerlab::gpu
