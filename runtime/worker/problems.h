// The worker's present problem, and earlier ones whose constants are shared. Those are too large to set up again, so
// they stay on their devices, with what tiers have prepared from them, until the command lets go of them.
#pragma once

#include <list>

#include "runtime/worker/open_tiers.h"

namespace routerlab {

class Problems {
 public:
  explicit Problems(OpenTiers& tiers) : tiers_(tiers) {}
  ~Problems();
  Problems(const Problems&) = delete;
  Problems& operator=(const Problems&) = delete;

  // `values` are those of every tensor but the outputs.
  void load(Problem next, std::vector<Matrix> values);
  // Of the present problem.
  Resident& resident(Device device);

 private:
  struct Loaded {
    Problem problem;
    std::map<Device, Resident> residents;
  };
  using Place = std::list<Loaded>::iterator;

  Place drop(Place place);
  void drop_unwanted();

  OpenTiers& tiers_;
  std::list<Loaded> loaded_ = std::list<Loaded>(1);  // the latest first
};

}  // namespace routerlab
