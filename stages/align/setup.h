// From the alignment's flags to the tokens that it is run on.
#pragma once

#include "stages/align/trial.h"

namespace routerlab::align {

// Of --block-size. Throws bad_input.
std::vector<int64_t> chosen_block_sizes(const StageRequest& request);

class AlignSetup : public Setup {
 public:
  AlignSetup(FixtureSource given, const StageRequest& asked);

  int64_t largest_batch() const override;
  std::vector<int64_t> usual_batch_sizes() const override;
  int64_t tokens(int64_t usual) const override;
  std::shared_ptr<Trial> trial(const ReadTokens& read, int64_t first, int64_t count) override;
  Details run_details() const override;
  std::optional<TierOutcome> objection() const override;

 private:
  std::string routing_;
  Plan plan_;
  std::vector<std::string> routing_faults_;
};

}  // namespace routerlab::align
