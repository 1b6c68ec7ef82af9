// Whole-model results from `vllm bench` and lm_eval, before and after a change.
#pragma once

#include <map>
#include <optional>

#include "reports/print/document.h"

namespace routerlab {

struct Metric {
  std::string name;
  double value = 0;
  bool higher_is_better = true;
  std::optional<double> standard_error;
};

struct ModelRun {
  std::string file;
  std::string tool;  // "lm_eval", or "vllm bench" with serve, throughput or latency
  std::string model;
  std::map<std::string, std::string> settings;  // that both sides should share
  std::vector<Metric> metrics;
  std::string failure;  // such as "3 requests failed"
};

// One, or as many as --append-result has added. Throws bad_input for any other JSON.
std::vector<ModelRun> parse_model_runs(std::string_view text, const std::string& file);

struct ModelRunPair {
  ModelRun before, after;
};

// In order, tool by tool. Throws bad_input if one is left over.
std::vector<ModelRunPair> pair_model_runs(const std::vector<ModelRun>& before, std::vector<ModelRun> after);

// Which of serving speed and model accuracy have no pair, as a sentence. Empty if both have one.
std::string unmeasured_text(const std::vector<ModelRunPair>& pairs);

// What got worse and better, in one line.
std::string end_to_end_summary(const ModelRunPair& pair);

// With every metric.
void add_end_to_end(Document& document, const ModelRunPair& pair);

}  // namespace routerlab
