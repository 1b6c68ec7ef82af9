// A layer and its tokens, as the engine holds them. audit.h verifies a tier on it, and timed_parts.h times one.
#pragma once

#include "stages/layer/timed_parts.h"

namespace routerlab::layer {

class LayerTrial : public Trial, public Composite {
 public:
  explicit LayerTrial(Layer layer) : layer_(std::move(layer)) {}

  const Layer& layer() const { return layer_; }
  // Of a tier that has been opened.
  const Lineup& lineup(const std::string& tier) const { return lineups_.at(tier); }

  Composite* composite() override { return this; }
  TierInfo open(WorkerClient& worker, const std::string& tier) override;
  Details details(const std::string& tier) const override;
  std::vector<Variant> variants(int64_t /*batch_size*/) const override { return timed_.variants(); }
  std::optional<Part> part(WorkerClient& worker, const Case& which) override {
    return timed_.part(worker, lineup(which.tier), which);
  }

  int64_t tokens() const override { return layer_.fixture.tokens.count(); }
  bool has_answer(int64_t token) const override { return std::ranges::binary_search(layer_.usable, token); }
  // Of tokens that have answers.
  std::shared_ptr<Trial> sample(std::span<const int64_t> tokens) const override;
  Fixture evidence() const override { return layer_.fixture; }

  // Only its steps have these.
  std::shared_ptr<const Problem> problem(const Case& /*which*/) override { throw in_steps(); }
  Judgement judge(const RunReply& /*reply*/) override { throw in_steps(); }
  Diagnosis diagnose(const RunReply& /*reply*/, const Judgement& /*judgement*/) override { throw in_steps(); }

 private:
  static std::logic_error in_steps() { return std::logic_error("a layer is launched and judged step by step"); }

  const Layer layer_;
  std::map<std::string, Lineup> lineups_;
  TimedParts timed_{layer_};
};

}  // namespace routerlab::layer
