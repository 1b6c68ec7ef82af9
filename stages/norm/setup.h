// Finds a run's norm: the fixture's, or else a synthetic one of its H.
#pragma once

#include "stages/stage.h"

namespace routerlab::norm {

class NormSetup : public Setup {
 public:
  NormSetup(FixtureSource given, StageRequest asked);

  std::shared_ptr<Trial> trial(const ReadTokens& read, int64_t first, int64_t count) override;
  Details run_details() const override;

 private:
  void label_synthetic();

  Norm outline_;  // without tokens
  bool is_made_up_ = false;
};

}  // namespace routerlab::norm
