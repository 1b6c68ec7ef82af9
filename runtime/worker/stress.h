// The GPU's part in making a race show. As gpu.h, it is free of CUDA's headers, and work goes to the one stream.
#pragma once

#include <span>
#include <utility>

#include "core/tensor/view.h"

namespace routerlab::gpu {

// Pinned host memory that kernels reach over the bus, at the same address.
void* allocate_mapped(size_t bytes);
void release_mapped(void* memory) noexcept;

// Fills every multiprocessor's shared memory with NaN, or a read ahead of its write could find the last launch's data.
void scrub_shared_memory();

// These kernels last until a while after `release_held_kernels`, so that even a tier that Python launches slowly meets
// them. They give up waiting after some milliseconds, since a tier may itself wait for the GPU.
void produce_late(const View& to, const View& from);
void write_to_host_meanwhile();  // on a stream of its own
void hold_stream();
void release_held_kernels();

// Copies the second of each pair to the first, in one kernel launched with PDL.
void consume(std::span<const std::pair<View, View>> pairs);

}  // namespace routerlab::gpu
