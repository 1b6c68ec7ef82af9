#include "stages/route/recordings/recorded_layer.h"

#include <algorithm>

#include "core/support/error.h"
#include "stages/route/judge/replicas.h"

namespace routerlab {

bool RecordedRows::has_route(int64_t row) const {
  if (top_k > 1 && std::ranges::count(ids(row), 0) == top_k) return false;  // a buffer as it was allocated
  if (fixture) return !fixture->tokens.padding(row);
  return std::ranges::any_of(ids(row), [](int32_t id) { return id >= 0; });
}

Matrix RecordedRows::routes() const {
  Matrix all(DType::int32, outputs.ids.rows(), top_k);
  for (int64_t row = 0; row < all.rows(); ++row) {
    std::ranges::copy(ids(row), all.row<int32_t>(row).begin());
    if (!has_route(row)) std::ranges::fill(all.row<int32_t>(row), no_expert);
  }
  return all;
}

RecordedLayer RecordedLayer::of_fixture(const std::string& path, const std::string& recording) {
  const FixtureFile file(path);
  const Fixture first = file.read(0, 1);
  if (!std::ranges::find(first.recordings, recording, &Recording::name)->outputs.ids)
    throw bad_input("the recording '{}' of {} has no expert_ids: record or import them too", recording, path);
  return {path, recording, summarize(first).layer, file.tokens(), first.router.rule.top_k};
}

FixtureSummary RecordedLayer::summary() const {
  if (!is_bare()) return FixtureFile(path).summary();
  return {.name = path, .layer = number, .tokens = tokens, .spec = {.rule = {.top_k = top_k}}};
}

std::function<RecordedRows(int64_t, int64_t)> RecordedLayer::open() const {
  if (is_bare()) {
    return [this](int64_t first, int64_t count) {
      return RecordedRows{std::nullopt, {.ids = dumped.run_of_rows(first, std::min(count, tokens - first))}, top_k};
    };
  }
  return [this, file = FixtureFile(path)](int64_t first, int64_t count) {
    Fixture fixture = file.read(first, count);
    Outputs outputs = std::move(std::ranges::find(fixture.recordings, recording, &Recording::name)->outputs);
    fixture.recordings.clear();
    outputs = with_logical_ids(fixture.router.replicas, std::move(outputs));
    return RecordedRows{std::move(fixture), std::move(outputs), top_k};
  };
}

}  // namespace routerlab
