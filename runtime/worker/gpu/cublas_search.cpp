// Finds cuBLASLt's quickest algorithm for a product, under the conditions that lead every report.
#include <algorithm>

#include "runtime/worker/gpu/cublas_plan.h"
#include "runtime/worker/gpu/helper_kernels.h"
#include "runtime/worker/memory.h"
#include "runtime/worker/timing/gpu_timing.h"

namespace routerlab {
namespace {

constexpr int most_listed = 64;
constexpr int race_calls = 12;
constexpr size_t finalists = 6;
constexpr int final_races = 5;

// Each offer of workspace makes the heuristic list other tiles.
constexpr std::array<size_t, 3> workspace_offers = {0, size_t{1} << 20, cublas_workspace_bytes};
// The heuristic cuts a router's long sums into too few parts: on an H100, more save a quarter of the time at M = 1.
constexpr std::array tried_splits = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32};
constexpr int64_t most_logits_to_split = int64_t{1} << 18;  // more fill the GPU without

std::vector<CublasAlgorithm> candidates_for(CublasPlan& plan, const View& logits) {
  std::vector<CublasAlgorithm> candidates;
  const auto consider = [&](const CublasAlgorithm& algorithm) {
    const auto is_same = [&](const CublasAlgorithm& other) { return std::ranges::equal(other.data, algorithm.data); };
    if (std::ranges::none_of(candidates, is_same) && plan.adopt(algorithm)) candidates.push_back(algorithm);
  };
  for (const size_t offer : workspace_offers) {
    for (const CublasAlgorithm& listed : plan.algorithms(offer, most_listed)) {
      consider(listed);
      if (logits.rows * logits.columns > most_logits_to_split) continue;
      for (const int parts : tried_splits) consider(with_split(listed, parts));
    }
  }
  return candidates;
}

// Its rows are padded to 256 bytes.
Buffer noisy_rows(int64_t rows, int64_t row_bytes) {
  Buffer buffer(Device::gpu, DType::uint8, rows, (row_bytes + 255) / 256 * 256);
  gpu::fill_with_noise(buffer.view().data, rows * buffer.view().stride_bytes());
  return buffer;
}

int64_t bytes_of(const View& shape) { return shape.rows * shape.stride_bytes(); }

struct Runner {
  CublasAlgorithm algorithm;
  std::unique_ptr<gpu::Graph> chain;
  double microseconds = 0;  // of all its races. They include the producers, which are the same for every runner
};

class Racetrack {
 public:
  Racetrack(CublasPlan& plan, const View& hidden, const View& weight, const View& logits, bool has_bias)
      : plan_(plan),
        shape_(hidden),
        inputs_(noisy_rows(2, bytes_of(hidden))),
        weights_(noisy_rows(std::clamp<int64_t>(3 * gpu::l2_bytes() / bytes_of(weight), 1, race_calls) + 1,
                            bytes_of(weight))),
        bias_(has_bias ? noisy_rows(1, logits.row_bytes()) : Buffer()),
        logits_(Device::gpu, logits.dtype, logits.rows, logits.columns),
        workspace_(Device::gpu, DType::uint8, 1, cublas_workspace_bytes) {}

  // Nothing, if cuBLASLt refuses to launch what its own check let through.
  std::optional<Runner> enter(const CublasAlgorithm& algorithm) {
    plan_.adopt(algorithm);
    try {
      call(0);  // its module loads outside the capture
    } catch (const TierCrash&) {
      if (!gpu::healthy()) throw;
      return std::nullopt;
    }
    Runner runner{algorithm, gpu::capture([&] {
                    for (int number = 1; number <= race_calls; ++number) call(number);
                  })};
    runner.chain->launch();  // which uploads it
    return runner;
  }

  // Sorts them, the quickest first. All are queued before any is waited for, since a wait is slow on a shared GPU.
  void race(std::vector<Runner>& runners) {
    for (const Runner& runner : runners) {
      plan_.adopt(runner.algorithm);
      gpu::empty_l2();
      call(0);
      runner.chain->launch_timed();
    }
    for (Runner& runner : runners) runner.microseconds += runner.chain->timed_microseconds();
    std::ranges::stable_sort(runners, {}, &Runner::microseconds);
  }

 private:
  void call(int number) const {
    View source = shape_, hidden = shape_;
    source.data = inputs_.view().row(0);
    hidden.data = inputs_.view().row(1);
    gpu::produce(hidden, source, true);
    plan_.run(hidden.data, weights_.view().row(number % weights_.view().rows), bias_.view().data, logits_.view().data,
              workspace_.view().data, gpu::stream());
  }

  CublasPlan& plan_;
  View shape_;
  Buffer inputs_, weights_, bias_, logits_, workspace_;
};

}  // namespace

std::optional<CublasAlgorithm> quickest_algorithm(cublasLtHandle_t handle, const View& hidden, const View& weight,
                                                  const View& logits, bool has_bias) {
  CublasPlan plan(handle, hidden, weight, logits, has_bias);
  Racetrack track(plan, hidden, weight, logits, has_bias);
  std::vector<Runner> runners;
  for (const CublasAlgorithm& algorithm : candidates_for(plan, logits)) {
    if (std::optional<Runner> runner = track.enter(algorithm)) runners.push_back(std::move(*runner));
  }
  if (runners.empty()) return std::nullopt;
  track.race(runners);
  runners.resize(std::min(runners.size(), finalists));
  for (int race = 0; race < final_races; ++race) track.race(runners);
  return runners.front().algorithm;
}

}  // namespace routerlab
