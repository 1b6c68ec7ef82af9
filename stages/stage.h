// A stage, as the commands see it. CONTRIBUTING.md says how to add one.
#pragma once

#include "fixtures/fixture_source.h"
#include "reports/stage_report.h"
#include "verify/engine/stage_judge.h"

namespace routerlab {

// What the command line asks of a stage.
struct StageRequest {
  bool verifying = true;  // and not profiling
  std::optional<std::string> step;
  std::map<std::string, std::string> flags;  // those of its own that were given, by their names with the dashes
  std::optional<int64_t> tokens;
  bool has_batch_sizes = false;
  int64_t row_stride = 0;
  uint64_t seed = 0;
  bool quick = false;
  bool strict = false;
  bool pdl = true;

  std::string flag(const std::string& name, const std::string& usual = {}) const {
    return flags.contains(name) ? flags.at(name) : usual;
  }
  // What a stage that is made of others asks of one of them.
  StageRequest for_part(const StageInfo& part) const;
};

// A stage on one fixture. Each is made before any runs, and its constructor throws bad_input for a bad flag.
class Setup {
 public:
  Setup(FixtureSource given, StageRequest asked) : source(std::move(given)), request(std::move(asked)) {}
  virtual ~Setup() = default;

  FixtureSource source;  // a stage that makes up data of its own says so here
  const StageRequest request;
  std::map<std::string, DType> dtypes;  // of the tensors whose type a tier leaves open
  std::vector<int64_t> batch_sizes;     // the command chooses them, by the next two

  virtual int64_t largest_batch() const;
  // Empty for the command's own.
  virtual std::vector<int64_t> usual_batch_sizes() const { return {}; }
  // How many of the fixture's are used, where the command would take `usual`. Throws bad_input for too many.
  virtual int64_t tokens(int64_t usual) const;

  virtual std::shared_ptr<Trial> trial(const ReadTokens& read, int64_t first, int64_t count) = 0;

  // These are asked after `trial`. An objection is a fault in the inputs themselves, and fails the run.
  virtual Details run_details() const { return {}; }
  virtual std::optional<TierOutcome> objection() const { return std::nullopt; }
};

struct Stage {
  const StageJudge& judge;
  const StageReport& report;
  std::unique_ptr<Setup> (*set_up)(FixtureSource source, const StageRequest& request);

  const StageInfo& info() const { return judge.info(); }
};

template <class OwnSetup>
std::unique_ptr<Setup> make_setup(FixtureSource source, const StageRequest& request) {
  return std::make_unique<OwnSetup>(std::move(source), request);
}

// Those of stages.def. The first call registers them, so a program makes it before all else.
const std::vector<Stage>& all_stages();

}  // namespace routerlab
