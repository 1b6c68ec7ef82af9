// Which member of an exact tie a tier takes. Any rule passes.
#pragma once

#include "stages/route/judge/judge.h"

namespace routerlab::probes {

class TieRule {
 public:
  // The outputs' ids must be valid.
  void observe(const Truth& truth, const Outputs& outputs);
  // Empty until a tie has been seen.
  std::string text() const;

 private:
  int64_t ties_ = 0, to_lower_ = 0, to_higher_ = 0;
};

}  // namespace routerlab::probes
