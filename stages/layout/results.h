// What both commands find out about the steps after routing. docs/parallelism.md describes it as JSON.
#pragma once

#include "core/results/details.h"
#include "stages/layout/shapes.h"

namespace routerlab {

// The details of a tier that was verified. A profiled one has only `steps`, and a timing has step, ranks and placement.
struct LayoutTierDetails {
  std::vector<std::string> steps;     // that it does itself
  std::vector<std::string> tables;    // that it returned
  double max_share_of_tolerance = 0;  // of combine
  std::string round_trip_hash;
  std::string cause;        // a known mistake that explains its first fault, or nothing
  std::string wrong_sizes;  // of that fault

  static LayoutTierDetails of(const Details& details);
  Details packed() const;
};

// The largest load over the mean, averaged over consecutive batches.
struct BatchImbalance {
  int64_t batch_size = 0;  // over all ranks
  double mean = 0;
  double worst = 0;
};

// Each list has an entry for each rank. Bytes are those of padded rows that cross from one rank to another.
struct RankLoad {
  int ranks = 1;
  int senders = 1;
  Placement placement = Placement::contiguous;
  std::vector<int64_t> experts;
  std::vector<int64_t> pairs;
  std::vector<int64_t> tokens;          // rows that it receives, its own too
  std::vector<int64_t> dispatch_bytes;  // that it sends: a row for each token and other rank
  std::vector<int64_t> combine_bytes;   // that it sends back: a row for each pair
  double imbalance = 0;                 // of the pairs
  std::vector<BatchImbalance> by_batch_size;
};

struct Load {
  int64_t tokens = 0;
  std::vector<int64_t> expert_pairs;
  double expert_imbalance = 0;
  std::vector<RankLoad> by_ranks;
};

struct Padding {
  Backend backend = Backend::none;
  int element_bytes = 2;
  std::optional<int> padded;  // absent if no padding can make H fit
  std::string obstacle;       // what else than H rules the back end out
};

// How a run spreads experts and tokens.
struct Parallelism {
  std::vector<int64_t> ranks;
  int data_ranks = 0;  // 0: every rank holds tokens
  std::vector<Placement> placements;
  Backend backend = Backend::deepep_ht;
  DType activation_dtype = DType::bf16;
  int padded_hidden = 0;  // 0 when a fixture has only logits

  int senders(int among) const { return data_ranks == 0 || data_ranks > among ? among : data_ranks; }
  // Each number of ranks with each placement, but one rank only once.
  std::vector<ExpertPlacement> placings(int experts) const {
    std::vector<ExpertPlacement> all;
    for (const int64_t count : ranks) {
      for (const Placement placement : placements) {
        all.push_back({experts, static_cast<int>(count), placement});
        if (count == 1) break;
      }
    }
    return all;
  }
};

// The details of a run of either command.
struct LayoutRun {
  std::string routing;  // "reference", or a recording's name
  int64_t tokens = 0;   // of the fixture, that were used
  Parallelism parallelism;
  bool pdl = true;
  bool strict = false;
  std::vector<int64_t> batch_sizes;
  std::vector<int64_t> exchange_sizes;  // those of them at which rows were moved too
  std::vector<Padding> paddings;
  std::vector<std::string> routing_faults;
  std::optional<Load> load;  // from router-profile

  static LayoutRun of(const Details& details);
  Details packed() const;
};

}  // namespace routerlab
