// Some tokens with all else that a stage's tiers are given, and the judge of what those return.
#pragma once

#include "fixtures/fixture.h"
#include "runtime/client/workload.h"
#include "verify/engine/judgement.h"

namespace routerlab {

// A prime, so that no two launches in a row hold the same tokens.
constexpr int64_t ordinary_tokens = 257;

// Outputs that a fixture holds.
struct Recorded {
  RunReply reply;  // without rows if it has nothing of the step that was asked for
  std::vector<std::string> unread;
};

class Trial : public Workload {
 public:
  virtual int64_t tokens() const = 0;
  // False for padding, and for rows that are not finite. Comparisons leave those out.
  virtual bool has_answer(int64_t /*token*/) const { return true; }
  // Any token may be taken, any number of times.
  virtual std::shared_ptr<Trial> sample(std::span<const int64_t> tokens) const = 0;
  // A fixture that gives this trial again.
  virtual Fixture evidence() const = 0;
  virtual Fixture evidence_for(const Case& /*which*/) const { return evidence(); }

  // In a stage that is per token, row r of the outputs is token r modulo tokens().
  virtual Judgement judge(const RunReply& reply) = 0;
  // For a fixture's own tokens, whose errors are independent and so can be tested together.
  virtual Judgement judge_ordinary(const RunReply& reply) { return judge(reply); }
  // From wrong outputs alone: a known mistake, or else what the failed checks suggest.
  virtual Diagnosis diagnose(const RunReply& reply, const Judgement& judgement) = 0;

  // A note that names the declaration under which wrong outputs would pass, or nothing.
  virtual std::string missing_declaration(const RunReply& /*reply*/, bool /*is_recording*/) { return {}; }
  // The declarations without which right outputs would fail.
  virtual std::vector<std::string> needed_declarations(const RunReply& /*reply*/) { return {}; }

  // The tokens that have answers, with those first on which a change of bits would show most.
  virtual std::vector<int64_t> telling_order() const { return tokens_with_answers(); }
  // Those whose experts could change if each measured value moved by up to `shift`.
  virtual int64_t tokens_at_risk(double /*shift*/) const { return 0; }

  // Both are for a stage that takes recordings.
  virtual Recorded recording(const std::string& /*name*/, const std::string& /*step*/) const { return {}; }
  virtual Recording as_recording(const std::string& name, const Returned& /*outputs*/) const { return {name}; }

  std::vector<int64_t> tokens_with_answers() const {
    std::vector<int64_t> found = run_of(0, tokens());
    std::erase_if(found, [&](int64_t token) { return !has_answer(token); });
    return found;
  }
};

using Trials = std::vector<std::shared_ptr<Trial>>;

}  // namespace routerlab
