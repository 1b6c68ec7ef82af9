// Takes one tier through its cases, or one recording through the checks that need no launch.
#pragma once

#include "verify/references.h"
#include "verify/tally.h"
#include "verify/verifier.h"

namespace routerlab {

class TierVerifier {
 public:
  TierVerifier(References& references, const VerifySettings& settings)
      : references_(references), settings_(settings), tally_(result_, settings.checks) {}

  // Call one of these, once.
  void verify_recording(const ListedTier& tier, const Recording& recording);
  void verify_tier(const ListedTier& tier, WorkerClient& worker);

  const TierResult& result() const { return result_; }
  Recording& outputs() { return outputs_; }
  bool off_stage() const { return off_stage_; }

 private:
  Case case_at(int64_t batch_size) const;
  int64_t launches_at(int64_t batch_size) const;
  void sort_out_cases(WorkerClient& worker);
  RunReply run(WorkerClient& worker, int64_t batch_size, int64_t launches) const;
  void verify_case(WorkerClient& worker, CaseResult& which);
  bool check_values(const Truth& truth, const Outputs& outputs, int64_t batch_size, bool same_as_main);
  bool check_guards(const RunReply& reply, int64_t batch_size);
  bool check_determinism(WorkerClient& worker, const Outputs& outputs, int64_t batch_size);
  bool check_invariance(const RowComparison& comparison, int64_t batch_size);
  void conclude_invariance();
  void finish();

  References& references_;
  const VerifySettings& settings_;
  TierResult result_;
  Tally tally_;
  Recording outputs_;
  bool off_stage_ = false;
  bool is_gate_ = false;
  bool slow_launches_ = false;
  bool main_case_failed_ = false;
  bool hinted_ = false;
  int64_t current_batch_size_ = -1;
};

}  // namespace routerlab
