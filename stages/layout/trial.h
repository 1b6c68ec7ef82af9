// One layout tier under test: it runs the tier's steps, judges each, and keeps the score.
#pragma once

#include "runtime/client/layout_client.h"

namespace routerlab {

class LayoutTrial {
 public:
  LayoutTrial(LayoutClient& client, LayoutTier& result, const LayoutRun& run);

  // Names the case for the failures that follow.
  void enter(std::string where) { where_ = std::move(where); }
  const std::string& where() const { return where_; }

  // Counts one case of a check. Returns whether it passed, which an empty `fault` means.
  bool record(LayoutCheck check, const std::string& fault);
  void record_error(double share_of_tolerance);

  // Whether the tier's tables are those of `wanted`, or it declined.
  bool check_tables(const LayoutShape& shape, const LayoutMatrices& wanted, bool replay = false);
  // The same, and it counts nothing. Nothing if the tier declines.
  std::optional<bool> has_wrong_tables(const LayoutShape& shape, const LayoutMatrices& wanted);
  LayoutMatrices run(LayoutStep step, const LayoutShape& shape, const LayoutMatrices& inputs);

  // Sets the verdicts.
  void conclude();

 private:
  void check_replay(const LayoutCase& which, const LayoutMatrices& wanted);
  std::string judge_tables(const LayoutShape& shape, const LayoutMatrices& wanted, const LayoutMatrices& got);
  void record_overruns(const LayoutReply& reply);

  LayoutClient& client_;
  LayoutTier& result_;
  bool pdl_;
  bool strict_;
  std::optional<std::vector<std::string>> mistakes_;  // that fit every wrong table so far
  bool can_replay_ = true;
  bool saw_tokens_ = false;
  std::string where_;
  std::string first_decline_;
};

}  // namespace routerlab
