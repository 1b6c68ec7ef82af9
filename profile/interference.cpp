#include "profile/interference.h"

#include <algorithm>
#include <set>

#include "core/results/statistics.h"
#include "core/support/error.h"
#include "core/support/text.h"

namespace routerlab {
namespace {

constexpr double throttled_share = 0.95;  // of the run's own best clock
constexpr double capped_share = 0.9;      // of the card's rated clock
constexpr double shared_pause_us = 200;

}  // namespace

void add_interference(ProfileRun& run, const std::vector<GpuObservation>& observations) {
  if (observations.empty()) return;
  std::vector<double> clocks;
  double best_mhz = 0;
  for (const GpuObservation& seen : observations) {
    clocks.insert(clocks.end(), seen.clocks_mhz.begin(), seen.clocks_mhz.end());
    best_mhz = std::max(best_mhz, quantile(seen.clocks_mhz, 0.9));
  }
  ClockRates rates{best_mhz, quantile(clocks, 0.5), observations.front().watch.rated_mhz};
  best_mhz = std::min(best_mhz, rates.rated_mhz);  // readings can be a few percent high
  std::set<int64_t> throttled, shared;             // a size has an observation for each variant
  double longest_pause_us = 0;
  int processes = 0;
  for (const GpuObservation& seen : observations) {
    const double low_mhz = quantile(seen.clocks_mhz, 0.1);  // one stray reading is no throttling
    rates.lowest_mhz = std::min(rates.lowest_mhz, low_mhz);
    if (low_mhz < throttled_share * best_mhz) throttled.insert(seen.batch_size);
    if (seen.watch.longest_pause_us > shared_pause_us) shared.insert(seen.batch_size);
    longest_pause_us = std::max(longest_pause_us, seen.watch.longest_pause_us);
    processes = std::max(processes, seen.watch.processes);
  }
  run.clock = rates;
  if (!throttled.empty()) {
    run.warnings.push_back(
        fmt::format("The GPU throttled at M = {}: its clock fell from {:.0f} to {:.0f} MHz. Speed-ups there hold "
                    "better than times.",
                    format_number_list({throttled.begin(), throttled.end()}), best_mhz, rates.lowest_mhz));
  }
  if (best_mhz < capped_share * rates.rated_mhz) {
    run.warnings.push_back(fmt::format(
        "The GPU ran at no more than {:.0f} of its {:.0f} MHz: it is locked or throttled.", best_mhz, rates.rated_mhz));
  }
  if (!shared.empty()) {
    run.warnings.push_back(fmt::format(
        "Another process ran on the GPU at M = {}, and held up our kernels for {:.1f} ms. Time again on an idle GPU.",
        format_number_list({shared.begin(), shared.end()}), longest_pause_us / 1e3));
  } else if (processes > 1) {
    run.warnings.push_back(
        fmt::format("Another process has the GPU open ({} in all), though none was seen to run.", processes));
  }
}

}  // namespace routerlab
