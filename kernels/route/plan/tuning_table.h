// The quickest plan for each router and batch size, as router-profile --tune measured it (docs/kernels.md).
#pragma once

#include "kernels/route/plan/plan.h"

namespace routerlab::kernels {

struct TuningRow {
  int architecture = 0;
  PlanCase which;  // the row covers the batch sizes from the row before it up to its own
  Plan plan;
  double microseconds = 0;
};

class TuningTable {
 public:
  TuningTable() = default;
  // From CSV. `origin` names the text in error().
  TuningTable(std::string_view text, std::string_view origin);

  // Why the table could not be read, or nothing.
  const std::string& error() const { return error_; }
  const std::vector<TuningRow>& rows() const { return rows_; }
  std::string text() const;

  // In place of every row for the same architecture, router and stage as any of these.
  void replace(const std::vector<TuningRow>& rows);

  // By estimate where no row covers the case, or where that expects a gain below the row's own size.
  // With `kernel`, only among that kernel's plans, if any fits.
  Plan choose(const PlanCase& which, const PlanDevice& device, std::optional<PlanKernel> kernel = std::nullopt) const;

  static TuningTable from_file(const std::string& path);

 private:
  std::vector<TuningRow> rows_;  // sorted
  std::string error_;
};

// The shipped table, and over it the file that ROUTERLAB_TUNING names, if any. Read once.
const TuningTable& active_tuning_table();

}  // namespace routerlab::kernels
