// Launches one step on one rank, and has that step's own stage judge it.
#pragma once

#include <functional>

#include "stages/layer/lineup.h"

namespace routerlab::layer {

// The chain cannot go on from such outputs.
struct WrongStep : std::exception {
  WrongStep(Step wrong, std::vector<int> on_ranks, Judgement found, Diagnosis why = {})
      : step(wrong), ranks(std::move(on_ranks)), judgement(std::move(found)), diagnosis(std::move(why)) {}

  Step step;
  std::vector<int> ranks;
  ExpertPlacement placed;  // the chain fills it in
  Judgement judgement;     // with the fixture's token numbers
  Diagnosis diagnosis;
};

struct DeclinedStep : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What the judges saw in outputs that passed.
struct Seen {
  std::map<Step, Details> errors;  // the worst of any call, as that stage keeps them
  std::map<Step, int64_t> rows_judged;
  std::vector<Finding> findings;
  std::vector<std::string> unguarded;  // tiers that returned memory of their own
};

struct Site {
  WorkerClient& worker;
  int rank = 0;
  std::vector<int64_t> tokens;  // the fixture's number for each row
};

// Each call may throw WrongStep, DeclinedStep or TierCrash.
class Steps {
 public:
  Steps(const Layer& layer, Lineup lineup) : lineup_(std::move(lineup)), layer_(layer) {}

  Returned run(Step step, Trial& trial, const Site& site);
  Returned run(Step step, LayoutCall& call, const Site& site);
  // Gives the tables that an expert kernel reads to `arrived`, if the tier returned them.
  void align(Arrival& arrived, const Site& site);

  const Lineup& lineup() const { return lineup_; }
  Seen seen;

 private:
  template <class Call>
  RunReply launch(Step step, Call& call, const Site& site, const std::function<Judgement(const RunReply&)>& judge);
  void keep(Step step, const RunReply& reply, const Judgement& judgement);

  Lineup lineup_;
  const Layer& layer_;
};

}  // namespace routerlab::layer
