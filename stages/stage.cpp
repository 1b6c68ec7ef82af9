#include "stages/stage.h"

namespace routerlab {

#define STAGE(name) Stage name##_stage();
#include "stages/stages.def"
#undef STAGE

StageRequest StageRequest::for_part(const StageInfo& part) const {
  StageRequest own = *this;
  own.step.reset();
  std::erase_if(own.flags, [&](const auto& flag) { return !part.has_flag(flag.first); });
  return own;
}

int64_t Setup::largest_batch() const {
  const RouterSpec& spec = source.outline.spec;
  return std::min({int64_t{max_batch_size}, max_fixture_logits / spec.experts,
                   max_fixture_inputs / std::max<int64_t>({1, spec.hidden, request.row_stride})});
}

int64_t Setup::tokens(int64_t usual) const {
  // A verification reads a chunk at a time.
  if (!request.verifying) require_fixture_size(usual, source.outline.spec.hidden, source.outline.spec.experts);
  return usual;
}

const std::vector<Stage>& all_stages() {
  static const std::vector<Stage> stages = [] {
    std::vector<Stage> listed = {
#define STAGE(name) name##_stage(),
#include "stages/stages.def"
    };
    for (const Stage& stage : listed) {
      register_stage(stage.info());
      register_judge(stage.judge);
      register_report(stage.info(), stage.report);
    }
    return listed;
  }();
  return stages;
}

}  // namespace routerlab
