// Takes one tier through its cases on the fixture, or one recording through the checks that need no launch.
#pragma once

#include "verify/engine/subject.h"

namespace routerlab {

class TierVerifier {
 public:
  TierVerifier(Subject& subject, References& references)
      : subject_(subject),
        references_(references),
        settings_(subject.settings),
        result_(subject.result),
        tally_(subject.tally) {}

  // Call one of these, once.
  void verify_recording(const ListedTier& tier, const Recording& recording);
  void verify_tier();

  Recording& outputs() { return outputs_; }

 private:
  int64_t launches_at(int64_t batch_size) const;
  void sort_out_cases();
  void verify_cases();
  void note_crash(const TierCrash& crash);
  RunReply run(int64_t batch_size, int64_t launches) const;
  void verify_case(CaseResult& which);
  Judgement check_values(const Truth& truth, const Outputs& outputs, int64_t batch_size, bool same_as_main);
  bool check_case_values(const RunReply& reply, CaseResult& which, bool same_as_main);
  bool check_guards(const RunReply& reply, int64_t batch_size);
  bool check_determinism(const Outputs& outputs, int64_t batch_size);
  bool check_invariance(const RowComparison& comparison, int64_t batch_size);
  void add_fault(FaultKind kind, Check check, int64_t last_token, const std::set<int64_t>& batch_sizes,
                 const std::string& where);
  void list_kernels();
  void conclude_invariance();

  Subject& subject_;
  References& references_;
  const VerifySettings& settings_;
  TierResult& result_;
  Tally& tally_;
  Recording outputs_;
  bool slow_launches_ = false;
  bool main_case_failed_ = false;
  bool hinted_ = false;
  int64_t current_batch_size_ = -1;
  // What is left to do once every case has run, since it launches the tier at the other sizes too.
  std::function<void()> triage_;
  std::vector<std::function<void()>> lesser_faults_;
};

}  // namespace routerlab
