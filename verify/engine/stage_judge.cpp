#include "verify/engine/stage_judge.h"

#include "core/support/content_hash.h"
#include "verify/engine/settings.h"

namespace routerlab {
namespace {

std::map<const StageInfo*, const StageJudge*>& judges() {
  static std::map<const StageInfo*, const StageJudge*> all;
  return all;
}

}  // namespace

void register_judge(const StageJudge& judge) { judges()[&judge.info()] = &judge; }
const StageJudge& judge_of(const std::string& step) { return *judges().at(&stage_of(step)); }

std::string StageJudge::hash(const Returned& outputs) const {
  ContentHash hash;
  for (const auto& [name, matrix] : outputs.tensors) hash.add(matrix);
  return hash.hex();
}

void StageJudge::compare(RowComparer& rows) const {
  for (const auto& [name, matrix] : rows.ours.tensors) rows.compare_values(name, "column", name);
}

ReplayFlags StageJudge::replay_flags(const VerifySettings& settings, const Fixture& /*evidence*/) const {
  ReplayFlags flags;
  for (const auto& [name, value] : settings.stage_flags) flags.emplace_back(name.substr(2), value);
  return flags;
}

}  // namespace routerlab
