#include "cli/report/compare_outputs.h"

#include <algorithm>

#include "core/support/names.h"
#include "stages/route/judge/difference.h"
#include "stages/route/judge/replicas.h"

namespace routerlab::cli {
namespace {

struct Part {
  const char* noun;
  Matrix Outputs::*matrix;
};

constexpr std::array<Part, 4> parts = {{{"logit", &Outputs::logits},
                                        {"expert id", &Outputs::ids},
                                        {"weight", &Outputs::weights},
                                        {"expert output", &Outputs::experts_out}}};

struct Mismatch {
  int64_t count = 0;
  int64_t row = 0;  // of the first
  int64_t column = 0;
};

// By bits, so that a NaN equals itself and the two zeros differ.
Mismatch find_mismatch(const Matrix& before, const Matrix& after, int64_t rows) {
  Mismatch mismatch;
  const int64_t size = size_of(before.dtype());
  for (int64_t row = 0; row < rows; ++row) {
    const auto was = before.row_bytes(row);
    const auto is = after.row_bytes(row);
    if (memcmp(was.data(), is.data(), was.size()) == 0) continue;
    for (int64_t column = 0; column < before.columns(); ++column) {
      if (memcmp(&was[column * size], &is[column * size], size) == 0) continue;
      if (mismatch.count++ == 0) mismatch = {1, row, column};
    }
  }
  return mismatch;
}

std::string layout_text(const Matrix& matrix) {
  return matrix ? fmt::format("{} {} values a token", matrix.columns(), name_of(matrix.dtype())) : "absent";
}

// In the fewest digits that tell it from its neighbours.
std::string value_text(const Matrix& matrix, const Mismatch& at) {
  if (matrix.dtype() == DType::int32) return std::to_string(matrix.row<int32_t>(at.row)[at.column]);
  return fmt::format("{}", matrix.floats(at.row)[at.column]);
}

std::string place_text(const Part& part, const Outputs& before, const Outputs& after, const Mismatch& at) {
  if (part.matrix == &Outputs::logits) return fmt::format("expert {}", at.column);
  if (part.matrix == &Outputs::experts_out) return fmt::format("column {}", at.column);
  const auto has_slot = [&](const Outputs& outputs) { return at.column < outputs.ids.columns(); };
  if (has_slot(before) && has_slot(after) && value_text(before.ids, at) == value_text(after.ids, at)) {
    return "expert " + value_text(before.ids, at);
  }
  return fmt::format("slot {}", at.column);
}

// Empty if the rows that both have hold the same bits.
std::string describe_difference(const Outputs& before, const Outputs& after) {
  const int64_t rows = std::min(before.rows(), after.rows());
  std::vector<std::string> sentences;
  bool same_layout = true;
  for (const Part& part : parts) {
    const Matrix& was = before.*part.matrix;
    const Matrix& is = after.*part.matrix;
    if (layout_text(was) != layout_text(is)) {
      sentences.push_back(fmt::format("{}s were {}, and are {}", part.noun, layout_text(was), layout_text(is)));
      same_layout = false;
    } else if (const Mismatch mismatch = was ? find_mismatch(was, is, rows) : Mismatch{}; mismatch.count > 0) {
      sentences.push_back(fmt::format("{} of {} changed, first at token {}, {}: {} before, {} after",
                                      with_commas(mismatch.count), counted(rows * was.columns(), part.noun),
                                      mismatch.row, place_text(part, before, after, mismatch),
                                      value_text(was, mismatch), value_text(is, mismatch)));
    }
  }
  if (!sentences.empty() && same_layout) {
    const Difference summary = difference(before, after);
    if (summary.max_ulp > 0) {
      sentences.push_back(fmt::format("logits moved by up to {:.3g} and {} of {}", summary.max_absolute,
                                      counted(summary.max_ulp, "ULP"), name_of(summary.ulp_dtype)));
    }
    if (before.ids) {
      sentences.push_back(fmt::format("{} of {} rerouted", with_commas(summary.rerouted), counted(rows, "token")));
    }
  }
  return join(sentences, "; ");
}

const Outputs& outputs_at(const Recording& recording, int64_t batch_size) {
  const auto found = recording.differing.find(batch_size);
  return found == recording.differing.end() ? recording.outputs : found->second;
}

void compare_recordings(TierComparison& tier, const Recording& before, const Recording& after, const Matrix& replicas) {
  const auto compare = [&](int64_t batch_size, const std::string& opening) {
    const std::string text = describe_difference(with_logical_ids(replicas, outputs_at(before, batch_size)),
                                                 with_logical_ids(replicas, outputs_at(after, batch_size)));
    if (!text.empty()) tier.add_change(ChangeKind::values, batch_size, opening + text);
  };
  const auto is_main = [&](int64_t size) {
    return !before.differing.contains(size) && !after.differing.contains(size);
  };
  std::vector<int64_t> common;
  for (const int64_t size : before.batch_sizes) {
    // Outputs with no batch sizes, as a model's own, stand for all of them.
    if (after.batch_sizes.empty() || std::ranges::count(after.batch_sizes, size) > 0) {
      if (size > 0) common.push_back(size);
    } else if (std::ranges::count(tier.changes, ChangeKind::stopped, &Change::kind) == 0) {
      tier.add_change(ChangeKind::missing, size, "ran before and not after");
    }
  }
  if (before.batch_sizes.empty()) common.push_back(no_batch_size);
  tier.outputs_compared.insert(common.begin(), common.end());
  // The two main cases may have different batch sizes. They match up only through a size that gave the bits of both.
  if (std::ranges::any_of(common, is_main)) compare(no_batch_size, "in the main case, ");
  for (const int64_t size : common) {
    if (!is_main(size)) compare(size, "");
  }
}

std::vector<std::string> recording_names(const Fixture& fixture) {
  if (fixture.recordings.empty()) {
    throw bad_input("{} holds no outputs: give a file that router-verify --save-outputs wrote", fixture.name);
  }
  std::vector<std::string> names;
  names.reserve(fixture.recordings.size());
  for (const Recording& recording : fixture.recordings) names.push_back(recording.name);
  return names;
}

const Recording* find_recording(const Fixture& fixture, const std::string& name) {
  const auto found = std::ranges::find_if(fixture.recordings, [&](const Recording& recording) {
    return recording.name == name || (recording.batch_sizes.empty() && "recorded:" + recording.name == name);
  });
  return found == fixture.recordings.end() ? nullptr : &*found;
}

RunComparison compare_alone(const Fixture& before, const Fixture& after, const FixtureSummary& summary) {
  RunComparison run{summary, pair_tiers(recording_names(before), recording_names(after)), summary.tokens};
  for (TierComparison& tier : run.tiers) {
    if (tier.before.empty()) continue;
    if (tier.after.empty()) {
      tier.add_change(ChangeKind::missing, no_batch_size, "ran before and not after");
      continue;
    }
    compare_recordings(tier, *find_recording(before, tier.before), *find_recording(after, tier.after),
                       after.router.replicas);
    tier.add_note("kernels are not recorded with outputs: give the --json results too, to compare them");
  }
  return run;
}

// A run on the first tokens of a fixture saves only those, which changes the hash.
bool was_saved_by(const RunComparison& run, const FixtureSummary& saved) {
  if (run.tokens == run.fixture.tokens) return run.fixture.hash == saved.hash;
  return run.tokens == saved.tokens && run.fixture.spec == saved.spec;
}

}  // namespace

void compare_outputs(Comparison& comparison, const Fixture& before, const Fixture& after) {
  const FixtureSummary summary = summarize(after);
  if (const FixtureSummary other = summarize(before); other.hash != summary.hash) {
    throw bad_input("{}\nFor two recordings with different inputs, use router-report recordings",
                    different_fixtures(other, summary).what());
  }
  if (comparison.runs.empty()) {
    comparison.runs.push_back(compare_alone(before, after, summary));
    return;
  }
  const auto run =
      std::ranges::find_if(comparison.runs, [&](const RunComparison& known) { return was_saved_by(known, summary); });
  bool any_compared = false;
  if (run != comparison.runs.end()) {
    for (TierComparison& tier : run->tiers) {
      const Recording* was = find_recording(before, tier.before);
      const Recording* is = find_recording(after, tier.after);
      if (was == nullptr || is == nullptr) continue;
      compare_recordings(tier, *was, *is, after.router.replicas);
      any_compared = true;
    }
  }
  if (!any_compared) {
    throw bad_input(
        "{} and {} have no fixture and tier in common with the results: give the --save-outputs files of the same two "
        "runs, in the same order",
        before.name, after.name);
  }
}

}  // namespace routerlab::cli
