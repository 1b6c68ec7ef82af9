// From the flags of the steps after routing to the tokens that they are run on.
#pragma once

#include "stages/layout/trial.h"
#include "stages/stage.h"

namespace routerlab {

// Of --ep, --dp, --placement, --backend and --activation-dtype. Throws bad_input.
Parallelism chosen_parallelism(const RouterSpec& spec, const StageRequest& request);

class LayoutSetup : public Setup {
 public:
  LayoutSetup(FixtureSource given, const StageRequest& asked);

  int64_t largest_batch() const override;
  std::vector<int64_t> usual_batch_sizes() const override;
  int64_t tokens(int64_t usual) const override;
  std::shared_ptr<Trial> trial(const ReadTokens& read, int64_t first, int64_t count) override;
  Details run_details() const override { return run_.packed(); }
  std::optional<TierOutcome> objection() const override;

 private:
  LayoutPlan plan_;
  LayoutRun run_;
};

}  // namespace routerlab
