// Finds a run's experts, which are the fixture's or else synthetic, and routes its tokens to them.
#pragma once

#include "stages/experts/trial.h"
#include "stages/stage.h"

namespace routerlab::experts {

// Root attributes of a saved failure, which does not hold its experts: what they were, and how to have them again.
constexpr const char* used_attribute = "experts_used";
constexpr const char* seed_attribute = "experts_seed";
constexpr const char* file_attribute = "experts_from";

class ExpertsSetup : public Setup {
 public:
  // It reads no weights, and makes none. `source` gets a label and a hash that cover the experts.
  ExpertsSetup(FixtureSource given, StageRequest asked);

  const ExpertsSpec& spec() const { return spec_; }
  // Read or made at the first call. It lasts while anything holds it.
  std::shared_ptr<Bank> bank();
  // For Question::budget.
  int64_t budget() const { return budget_; }

  int64_t largest_batch() const override;
  std::vector<int64_t> usual_batch_sizes() const override;
  int64_t tokens(int64_t usual) const override;
  std::shared_ptr<Trial> trial(const ReadTokens& read, int64_t first, int64_t count) override;
  // "experts" is a line that describes them, and says where they come from.
  Details run_details() const override;

 private:
  struct Supply;

  void take_stored(const StoredExperts& stored);
  void take_synthetic();
  void label_source();

  std::shared_ptr<Supply> supply_;
  ExpertsSpec spec_;
  std::string origin_;  // of the experts, in words
  std::map<std::string, std::string> provenance_;
  std::string routing_;  // the recording that gives ids and weights, if any does
  int64_t budget_ = 0;
};

}  // namespace routerlab::experts
