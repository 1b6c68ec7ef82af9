#include "profile/rounds.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "core/results/statistics.h"

namespace routerlab {
namespace {

constexpr int pilot_rounds = 3;
constexpr int usual_rounds = 13;  // the fewest whose interval shrugs off a stray sample on either side
constexpr int most_rounds = 200;

// The standard deviation over the median, from the range of a few normal samples.
double relative_noise(const std::vector<double>& samples) {
  constexpr double range_of_three = 1.69;
  const auto [least, most] = std::ranges::minmax(samples);
  return (most - least) / range_of_three / std::max(std::abs(quantile(samples, 0.5)), 1e-3);
}

Samples shuffled_rounds(size_t candidates, int rounds, Random& shuffler, const std::function<double(size_t)>& measure) {
  Samples samples(candidates);
  std::vector<size_t> order(candidates);
  std::iota(order.begin(), order.end(), 0);
  for (int round = 0; round < rounds; ++round) {
    for (int64_t i = std::ssize(order) - 1; i > 0; --i) std::swap(order[i], order[shuffler.below(i + 1)]);
    for (const size_t candidate : order) samples[candidate].push_back(measure(candidate));
  }
  return samples;
}

}  // namespace

int rounds_after_pilot(const Samples& pilot, double seconds_per_round, const RoundPolicy& policy) {
  if (fewest_rounds_for_interval * seconds_per_round > policy.patience_seconds) return 0;
  std::vector<double> noises(pilot.size());
  std::ranges::transform(pilot, noises.begin(), relative_noise);
  // 2.81 standard errors; a median's is 1.25 times a mean's; and a ratio has the noise of two times.
  const double half_width_of_one_round = 2.81 * 1.25 * std::sqrt(2.0) * quantile(noises, 0.75);
  const double wanted = std::max<double>(usual_rounds, std::pow(half_width_of_one_round / (least_effect / 2), 2));
  const double affordable = policy.budget_seconds / seconds_per_round;
  return static_cast<int>(std::clamp<double>(std::min(wanted, affordable), fewest_rounds_for_interval, most_rounds));
}

Samples run_rounds(size_t candidates, const RoundPolicy& policy, Random& shuffler,
                   const std::function<double(size_t)>& measure) {
  if (candidates == 0) return {};
  if (policy.fixed_rounds > 0) return shuffled_rounds(candidates, policy.fixed_rounds, shuffler, measure);
  const auto start = std::chrono::steady_clock::now();
  Samples pilot = shuffled_rounds(candidates, pilot_rounds, shuffler, measure);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  const int rounds = rounds_after_pilot(pilot, elapsed.count() / pilot_rounds, policy);
  return rounds == 0 ? pilot : shuffled_rounds(candidates, rounds, shuffler, measure);
}

}  // namespace routerlab
