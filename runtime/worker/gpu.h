// All that the worker asks of the GPU, free of CUDA's headers. Work goes to one stream, in order.
#pragma once

#include <functional>
#include <memory>

#include "core/tensor/view.h"
#include "runtime/protocol/requests.h"

namespace routerlab::gpu {

// Starts CUDA on the first call. Nothing else here may be used unless this is empty.
const std::string& unavailable_reason();

void describe(Environment& environment);
int64_t l2_bytes();
void* stream();
// While one exists, `stream` gives another.
class OnSecondStream {
 public:
  OnSecondStream() { is_active = true; }
  ~OnSecondStream() { is_active = false; }
  OnSecondStream(const OnSecondStream&) = delete;
  OnSecondStream& operator=(const OnSecondStream&) = delete;

  static inline bool is_active = false;
};

void* allocate(size_t bytes);
void release(void* memory) noexcept;
void fill(void* memory, int byte, size_t bytes);
// Either side may be on the host.
void copy(const View& to, const View& from);
void synchronize();
// False once a fault has made the context useless.
bool healthy();

// How many modules the driver loaded during `work`.
int count_module_loads(const std::function<void()>& work);

}  // namespace routerlab::gpu
