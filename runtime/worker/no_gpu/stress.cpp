// For builds without a CUDA toolkit, where no GPU tier can run.
#include "runtime/worker/stress.h"

#include <stdexcept>

#include "runtime/worker/gpu.h"

namespace routerlab::gpu {

void* allocate_mapped(size_t /*bytes*/) { throw std::logic_error(unavailable_reason()); }
void release_mapped(void* /*memory*/) noexcept {}
void scrub_shared_memory() { throw std::logic_error(unavailable_reason()); }
void produce_late(const View& /*to*/, const View& /*from*/) { throw std::logic_error(unavailable_reason()); }
void write_to_host_meanwhile() { throw std::logic_error(unavailable_reason()); }
void hold_stream() { throw std::logic_error(unavailable_reason()); }
void release_held_kernels() { throw std::logic_error(unavailable_reason()); }
void consume(std::span<const std::pair<View, View>> /*pairs*/) { throw std::logic_error(unavailable_reason()); }

}  // namespace routerlab::gpu
