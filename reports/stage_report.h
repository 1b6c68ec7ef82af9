// What the printers ask of a stage. Most stages override only `figures` and `facts`.
#pragma once

#include <functional>

#include "core/results/profile_results.h"
#include "core/results/verify_results.h"
#include "reports/print/document.h"

namespace routerlab {

// The tables that show a tier's errors.
enum class Place { summary, accuracy, layers, pull_request, csv, compare };

// A number in a tier's details, of which less is better.
struct Figure {
  enum class Kind {
    error,   // compare calls it a regression if it grows by --error-factor
    share,   // an error as a share of its tolerance, and so marked above 1
    faults,  // a count that must not grow
    count,
  };

  std::string title;  // "max\nerror". A newline breaks it in the terminal only, and CSV makes it max_error
  std::string path;   // "errors/max_absolute"
  Kind kind = Kind::error;
  std::string needs;  // a path. Unless that holds text or a number above 0, the figure was not measured
  // For a cell that is more than one number. It is given what `cell` is, and at least one tier.
  std::function<Cell(const std::vector<Details>&)> own_cell;
  Content content = Content::numbers;

  std::string name() const;  // the title, on one line
  bool is_count() const { return kind == Kind::faults || kind == Kind::count; }
  std::optional<double> value(const Details& tier) const;
  // Of one tier; or in Place::layers the largest of any number of them.
  Cell cell(const std::vector<Details>& tiers) const;
};

// Where the common pages' words would not do.
struct Wording {
  bool shows_rule = false;  // the fixture's E, k and rule matter, and not only its H
  std::string reference = "FP64";
  std::string accuracy_legend = "A share of tolerance over 1 fails.";
  std::string layers_legend = "A row gives the largest errors of any tier.";
  std::string limit_of_a_pass;
  std::string limit_of_times;
};

// What a stage adds to the page of one run.
struct Sections {
  Document summary;  // on the first screen
  Document details;
  std::vector<std::string> timing_conditions;
};

struct Picture {
  std::string file_name;  // safe on any system, and unlike the others'
  std::string svg;
};

class StageReport {
 public:
  virtual ~StageReport() = default;

  // One list can serve every place.
  virtual std::vector<Figure> figures(Place /*place*/) const { return {}; }
  // How a run was set up, from its details: a line each, such as "Gain: 1 + g". compare warns if they differ.
  virtual std::vector<std::string> facts(const FixtureSummary& /*fixture*/, const Details& /*run*/) const { return {}; }
  virtual Wording wording() const { return {}; }
  virtual Sections verify_sections(const VerifyRun& /*run*/) const { return {}; }
  virtual Sections profile_sections(const ProfileRun& /*run*/) const { return {}; }
  virtual std::vector<Picture> pictures(const ProfileResults& /*results*/) const { return {}; }

  // Read from each case's details, to stand beside its time in a pull request. Its title is a noun: "value". `tiers`
  // has the details of the two sides, as far as they were verified. By default, the first figure's path.
  virtual std::optional<Figure> case_error(const std::string& step, const std::vector<Details>& tiers) const;
  // A pull request calls a tier verified only if one of these passed. Empty for any check of values.
  virtual std::vector<Check> essential_checks() const { return {}; }
  // Whether a tier's pass at a timing's batch size speaks for that timing. By default, if the runs have the same facts.
  virtual bool verifies(const VerifyRun& verified, const TierResult& tier, const ProfileRun& timed,
                        const Timing& timing) const;

  // These three are given a tier's details. By default, the first two follow from the figures.
  virtual bool has_errors(const Details& tier) const;
  // What outputs that pass under a declaration have lost.
  virtual std::string cost_text(const Details& tier) const;
  virtual bool has_judged_experts(const Details& /*tier*/) const { return false; }

  // For a stage whose released files differ from the common form: its "format", if that is its own, and the changes to
  // a whole file on its way out and in. from_file throws for details that the hooks above could not print.
  virtual std::string file_format() const { return {}; }
  virtual void to_file(Json& /*file*/) const {}
  virtual void from_file(Json& /*file*/) const {}
};

// Both must last as long as the program.
void register_report(const StageInfo& stage, const StageReport& report);
// Takes what stage_of takes.
const StageReport& report_of(const std::string& step);

}  // namespace routerlab
