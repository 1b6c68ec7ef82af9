// Adds up a token's parts and gates the logits. The parts come from the kernel ahead, or by mail from other blocks.
#pragma once

#include "kernels/route/gate/team_gate.cuh"
#include "kernels/route/logit_writer.cuh"
#include "kernels/route/mailbox.cuh"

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
      widen_biases();
      collect_mail(logits);
    } else {
#pragma unroll
      for (int j = 0; j < Count; ++j) {
        logits[j] =
            add_parts(j, [&](const float* word, int part) { return part < source_.parts.count ? __ldcg(word) : 0.0F; });
      }
      widen_biases();
    }
#pragma unroll
    for (int j = 0; j < Count; ++j) logits[j] = rounded_to(source_.output.dtype, writers_[j].with_bias(logits[j]));
  }

  __device__ __forceinline__ void close(const float (&logits)[Count]) const {
#pragma unroll
    for (int j = 0; j < Count; ++j) writers_[j].write(source_.output, logits[j]);
  }

 private:
  __device__ __forceinline__ bool exists(int j) const { return j * Step < spare_experts_; }

  __device__ __forceinline__ void widen_biases() {
#pragma unroll
    for (LogitWriter& writer : writers_) writer.widen_bias(source_.output);
  }

  // A thread beyond the last expert reads that expert's words, which their owner may have cleared, so it never waits.
  __device__ __forceinline__ void collect_mail(float (&sums)[Count]) const {
    wait_for_mail([&] {
      bool own_arrived = true;
#pragma unroll
      for (int j = 0; j < Count; ++j) {
        uint32_t least = ~0U;
        sums[j] = add_parts(j, [&](const float* word, int /*part*/) {
          const uint32_t bits = ptx::load_relaxed(word);
          least = min(least, bits);
          return -__uint_as_float(bits);
        });
        own_arrived &= least != 0 || !exists(j);
      }
      return __all_sync(ptx::all_lanes, own_arrived);
    });
    // Now, or the launch would end with a wait for these stores.
#pragma unroll
    for (int j = 0; j < Count; ++j) {
#pragma unroll
      for (int part = 0; part < canonical::parts; ++part) {
        if (exists(j)) ptx::store(words_[j] + part * PartSums::line, 0.0F);
      }
    }
  }

  template <class Load>
  __device__ __forceinline__ float add_parts(int j, Load load) const {
    float sum = load(words_[j], 0);
#pragma unroll
    for (int part = 1; part < canonical::parts; ++part) sum += load(words_[j] + part * PartSums::line, part);
    return sum;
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
  if (source.output.router_may_change) ptx::wait_for_producer();
#pragma unroll 1
  for (int first = 0; first < experts; first += blockDim.x) {
    PartsReader<Mailbox, 0, 1> reader(source, token, first + threadIdx.x, experts);
    ptx::wait_for_producer();
    float logit[1];
    reader.read(logit);
    reader.close(logit);
  }
}

}  // namespace routerlab::kernels
