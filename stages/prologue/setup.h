// From the prologue's flags to a trial: the norm's own setup, and one way of making the tables.
#pragma once

#include "stages/norm/setup.h"
#include "stages/prologue/trial.h"

namespace routerlab::prologue {

class PrologueSetup : public Setup {
 public:
  PrologueSetup(FixtureSource given, StageRequest asked);

  std::shared_ptr<Trial> trial(const ReadTokens& read, int64_t first, int64_t count) override;
  Details run_details() const override;

 private:
  norm::NormSetup norm_;
  Tabling tabling_;
  std::string map_text_;
};

}  // namespace routerlab::prologue
