// Seeded random numbers that are the same on every machine. The standard distributions and libm promise no such thing,
// so only integer arithmetic and correctly rounded operations are used.
#pragma once

#include <cstdint>

namespace routerlab {

// The finaliser of SplitMix64: one to one, and every bit reaches every other.
constexpr uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31);
}

class Random {
 public:
  // Streams of one seed are unrelated, so that rows can be made in any order, on any thread.
  explicit Random(uint64_t seed, uint64_t stream = 0) : state_(mix(mix(seed) + stream)) {}

  uint64_t next() { return mix(state_ += 0x9E3779B97F4A7C15ULL); }
  int64_t below(int64_t limit) { return static_cast<int64_t>(next() % static_cast<uint64_t>(limit)); }
  float uniform() { return static_cast<float>(next() >> 40) * 0x1p-24F; }

  // Mean 0 and variance 1, nearly normal: the sum of four uniform draws, so it ends at 3.46.
  float bell() {
    const uint64_t bits = next();
    const auto sum =
        static_cast<int32_t>((bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48));
    return static_cast<float>(sum - 2 * 0xFFFF) * (1.7320508F / 65536);
  }

 private:
  uint64_t state_;
};

}  // namespace routerlab
