// Memory for one eager call whose stream can keep no more. Another stream gets it only after the GPU has ended that
// call.
#pragma once

#include <cuda_runtime_api.h>

#include <list>

namespace routerlab::library {

struct LentBlock {
  unsigned long long context = 0;
  size_t bytes = 0;
  void* data = nullptr;
  cudaEvent_t call_ended = nullptr;
  unsigned long long last_stream = 0;
};

class Loan {
 public:
  Loan(cudaStream_t stream, size_t bytes);
  // The call's work must be queued by now.
  ~Loan();
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  void* data() const { return held_.front().data; }

 private:
  cudaStream_t stream_;
  std::list<LentBlock> held_;  // one, so that giving it back cannot fail
};

}  // namespace routerlab::library
