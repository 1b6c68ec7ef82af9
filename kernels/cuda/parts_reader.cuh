// Adds up a token's parts and gates the logits. The parts come from the kernel ahead, or by mail from other blocks.
#pragma once

#include "kernels/cuda/logit_writer.cuh"
#include "kernels/cuda/mailbox.cuh"
#include "kernels/cuda/team_gate.cuh"

namespace routerlab::kernels {

struct PartsToLogits {
  PartSums parts;
  LogitsOutput output;
};

template <bool Mailbox, int Step, int Count>
class PartsReader {
 public:
  __device__ __forceinline__ PartsReader(const PartsToLogits& source, int token, int first, int experts)
      : source_(source), spare_experts_(experts - first) {
#pragma unroll
    for (int j = 0; j < Count; ++j) {
      const int expert = first + j * Step;
      words_[j] = ptx::computed_now(source.parts.at(token, 0, min(expert, experts - 1)));
      writers_[j] = LogitWriter(source.output, token, expert, expert < experts);
    }
  }

  __device__ __forceinline__ void read(float (&logits)[Count]) {
    if constexpr (Mailbox) {
#pragma unroll
      for (LogitWriter& writer : writers_) writer.widen_bias(source_.output);
      for (bool arrived = false; !arrived;) {
        uint32_t least = ~0U;
        add_parts(logits, [&](const float* word, int /*part*/) {
          const uint32_t bits = ptx::load_relaxed(word);
          least = min(least, bits);
          return -__uint_as_float(bits);
        });
        arrived = __all_sync(ptx::all_lanes, least != 0);
      }
    } else {
      add_parts(logits, [&](const float* word, int part) { return part < source_.parts.count ? __ldcg(word) : 0.0F; });
#pragma unroll
      for (LogitWriter& writer : writers_) writer.widen_bias(source_.output);
    }
#pragma unroll
    for (int j = 0; j < Count; ++j) logits[j] = rounded_to(source_.output.dtype, writers_[j].with_bias(logits[j]));
  }

  // A thread beyond the last expert reads that expert's words, so they are cleared only after a barrier.
  __device__ __forceinline__ void close(const float (&logits)[Count]) const {
#pragma unroll
    for (int j = 0; j < Count; ++j) {
      if (j * Step >= spare_experts_) break;
      writers_[j].write(source_.output, logits[j]);
      if constexpr (Mailbox) {
#pragma unroll
        for (int part = 0; part < canonical::parts; ++part) ptx::store(words_[j] + part * PartSums::line, 0.0F);
      }
    }
  }

 private:
  template <class Load>
  __device__ __forceinline__ void add_parts(float (&sums)[Count], Load load) const {
#pragma unroll
    for (int j = 0; j < Count; ++j) {
      sums[j] = load(words_[j], 0);
#pragma unroll
      for (int part = 1; part < canonical::parts; ++part) sums[j] += load(words_[j] + part * PartSums::line, part);
    }
  }

  const PartsToLogits& source_;
  int spare_experts_;
  float* words_[Count];
  LogitWriter writers_[Count];
};

template <int Step, int Count>
using MailboxReader = PartsReader<true, Step, Count>;

template <int Step, int Count>
using StoredPartsReader = PartsReader<false, Step, Count>;

// The same without a gate, by a whole block.
template <bool Mailbox>
__device__ __forceinline__ void add_up_logits(const PartsToLogits& source, int token, int experts) {
#pragma unroll 1
  for (int first = 0; first < experts; first += blockDim.x) {
    PartsReader<Mailbox, 0, 1> reader(source, token, first + threadIdx.x, experts);
    ptx::wait_for_producer();
    float logit[1];
    reader.read(logit);
    if constexpr (Mailbox) __syncthreads();
    reader.close(logit);
  }
}

}  // namespace routerlab::kernels
