// From a fixture and the flags of every stage in it to a layer.
#pragma once

#include "stages/experts/setup.h"
#include "stages/layer/layer.h"
#include "stages/norm/setup.h"

namespace routerlab::layer {

class LayerSetup : public Setup {
 public:
  LayerSetup(FixtureSource given, StageRequest asked);

  int64_t largest_batch() const override;
  std::vector<int64_t> usual_batch_sizes() const override;
  int64_t tokens(int64_t usual) const override { return std::clamp<int64_t>(batch_sizes.back(), 1, usual); }
  std::shared_ptr<Trial> trial(const ReadTokens& read, int64_t first, int64_t count) override;
  Details run_details() const override;

 private:
  void choose_ranks();

  std::optional<norm::NormSetup> norm_;
  std::optional<experts::ExpertsSetup> experts_;
  std::vector<std::string> recordings_;  // of the fixture's own experts
  Parallelism parallelism_;
  int block_size_ = 0;
};

}  // namespace routerlab::layer
