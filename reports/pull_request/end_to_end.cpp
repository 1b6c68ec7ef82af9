#include "reports/pull_request/end_to_end.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "core/results/json.h"
#include "reports/pages/sections.h"

namespace routerlab {
namespace {

constexpr size_t most_metrics = 24;  // MMLU alone has 57 tasks

struct KnownMetric {
  const char* tool;
  const char* pointer;
  const char* name;
  bool higher_is_better;
};

constexpr KnownMetric bench_metrics[] = {
    {"vllm bench serve", "/request_throughput", "requests/s", true},
    {"vllm bench serve", "/output_throughput", "output tokens/s", true},
    {"vllm bench serve", "/total_token_throughput", "total tokens/s", true},
    {"vllm bench serve", "/mean_ttft_ms", "mean TTFT (ms)", false},
    {"vllm bench serve", "/median_ttft_ms", "median TTFT (ms)", false},
    {"vllm bench serve", "/p99_ttft_ms", "P99 TTFT (ms)", false},
    {"vllm bench serve", "/mean_tpot_ms", "mean TPOT (ms)", false},
    {"vllm bench serve", "/median_tpot_ms", "median TPOT (ms)", false},
    {"vllm bench serve", "/p99_tpot_ms", "P99 TPOT (ms)", false},
    {"vllm bench serve", "/median_itl_ms", "median ITL (ms)", false},
    {"vllm bench serve", "/p99_itl_ms", "P99 ITL (ms)", false},
    {"vllm bench serve", "/median_e2el_ms", "median request (ms)", false},
    {"vllm bench throughput", "/requests_per_second", "requests/s", true},
    {"vllm bench throughput", "/tokens_per_second", "total tokens/s", true},
    {"vllm bench latency", "/avg_latency", "mean latency (s)", false},
    {"vllm bench latency", "/percentiles/50", "median latency (s)", false},
    {"vllm bench latency", "/percentiles/99", "P99 latency (s)", false},
};

// Python writes NaN and Infinity, which JSON lacks.
std::string without_python_words(std::string_view text) {
  std::string strict;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = text.substr(at);
    const size_t word = in_string                       ? 0
                        : rest.starts_with("NaN")       ? 3
                        : rest.starts_with("Infinity")  ? 8
                        : rest.starts_with("-Infinity") ? 9
                                                        : 0;
    const size_t taken = word > 0 ? word : in_string && rest[0] == '\\' ? 2 : 1;
    strict += word > 0 ? "null" : rest.substr(0, taken);
    if (rest[0] == '"') in_string = !in_string;
    at += taken - 1;
  }
  return strict;
}

// Null if there is none.
Json at(const Json& json, const Json::json_pointer& pointer) { return json.contains(pointer) ? json[pointer] : Json(); }
Json at(const Json& json, const char* pointer) { return at(json, Json::json_pointer(pointer)); }

void add_setting(ModelRun& run, const std::string& name, const Json& value) {
  if (value.is_primitive() && !value.is_null())
    run.settings[name] = value.is_string()   ? value.get<std::string>()
                         : value.is_number() ? fmt::format("{}", value.get<double>())
                                             : json_text(value);
}

void read_bench(const Json& json, ModelRun& run) {
  for (const KnownMetric& known : bench_metrics) {
    const Json value = at(json, known.pointer);
    if (!value.is_number() || (!run.tool.empty() && run.tool != known.tool)) continue;
    run.tool = known.tool;
    run.metrics.push_back({known.name, value.get<double>(), known.higher_is_better});
  }
  for (const char* key : {"num_prompts", "completed", "request_rate", "max_concurrency", "total_input_tokens",
                          "total_output_tokens", "num_requests", "total_num_tokens"}) {
    add_setting(run, key, at(json, Json::json_pointer() / key));
  }
  const auto count = [&](const char* key) { return at(json, key).is_number() ? at(json, key).get<int64_t>() : -1; };
  const int64_t completed = count("/completed");
  const int64_t failed = std::max(count("/failed"), completed >= 0 ? count("/num_prompts") - completed : 0);
  if (completed == 0) {
    run.failure = "no request succeeded";
  } else if (failed > 0) {
    run.failure = counted(failed, "request") + " failed";
  }
}

// A task's keys are "METRIC,FILTER" and "METRIC_stderr,FILTER".
void read_lm_eval(const Json& json, ModelRun& run) {
  run.tool = "lm_eval";
  for (const auto& task : json["results"].items()) {
    if (!task.value().is_object()) continue;
    for (const auto& entry : task.value().items()) {
      const size_t comma = entry.key().find(',');
      const std::string metric = entry.key().substr(0, comma);
      if (comma == std::string::npos || metric.ends_with("_stderr") || !entry.value().is_number()) continue;
      const std::string filter = entry.key().substr(comma + 1);
      const Json error = at(task.value(), Json::json_pointer() / fmt::format("{}_stderr,{}", metric, filter));
      const Json higher = at(json, Json::json_pointer("/higher_is_better") / task.key() / metric);
      run.metrics.push_back({fmt::format("{} {}{}", task.key(), metric, filter == "none" ? "" : ", " + filter),
                             entry.value().get<double>(),
                             higher.is_boolean() ? higher.get<bool>() : metric.find("perplexity") == std::string::npos,
                             error.is_number() ? std::optional(error.get<double>()) : std::nullopt});
    }
    if (json["results"].size() > 4) continue;
    add_setting(run, task.key() + " samples", at(json, Json::json_pointer("/n-samples") / task.key() / "effective"));
    add_setting(run, task.key() + " shots", at(json, Json::json_pointer("/n-shot") / task.key()));
  }
  add_setting(run, "limit", at(json, "/config/limit"));
}

std::string value_text(const Metric& metric) {
  const std::string value = fmt::format("{:.{}f}", metric.value, std::abs(metric.value) < 10 ? 4 : 2);
  return metric.standard_error ? fmt::format("{} ±{:.4f}", value, *metric.standard_error) : value;
}

Cell result_cell(const Metric& before, const Metric& after) {
  const double gain = (after.value - before.value) * (after.higher_is_better ? 1 : -1);
  if (gain == 0) return {"the same"};
  if (before.standard_error && after.standard_error) {
    if (std::abs(gain) <= 2 * std::hypot(*before.standard_error, *after.standard_error))
      return {"within 2 standard errors"};
  } else if (std::abs(gain) < 0.01 * std::abs(before.value)) {
    return {"within 1%"};
  }
  return gain > 0 ? Cell{"better", Tone::good} : Cell{"worse", Tone::bad};
}

Table metrics_table(const ModelRunPair& pair) {
  Table table{{{"metric"},
               {"before", Content::numbers},
               {"after", Content::numbers},
               {"change", Content::numbers},
               {"result"}}};
  const std::vector<Metric>& was = pair.before.metrics;
  const std::vector<Metric>& is = pair.after.metrics;
  for (const Metric& before : was) {
    const auto after = std::ranges::find(is, before.name, &Metric::name);
    if (after == is.end()) {
      table.rows.push_back({{before.name}, {value_text(before)}, {absent}, {absent}, {"missing after", Tone::bad}});
      continue;
    }
    const double percent = 100 * (after->value - before.value) / std::abs(before.value);
    table.rows.push_back({{before.name},
                          {value_text(before)},
                          {value_text(*after)},
                          {before.value == 0 ? absent : fmt::format("{:+.2f}%", percent)},
                          result_cell(before, *after)});
  }
  for (const Metric& after : is) {
    if (std::ranges::count(was, after.name, &Metric::name) == 0)
      table.rows.push_back({{after.name}, {absent}, {value_text(after)}, {absent}, {"new"}});
  }
  return table;
}

// Why the two runs did not do the same work, or nothing. Less work is quicker.
std::string why_void(const ModelRunPair& pair) {
  for (const ModelRun* run : {&pair.before, &pair.after}) {
    if (!run->failure.empty()) return fmt::format("{} in {}", run->failure, run->file);
  }
  for (const char* key : {"total_output_tokens", "total_num_tokens"}) {
    const auto before = pair.before.settings.find(key);
    const auto after = pair.after.settings.find(key);
    if (before != pair.before.settings.end() && after != pair.after.settings.end() && before->second != after->second)
      return fmt::format("{} is {} before and {} after. Run both with --ignore-eos", key, before->second,
                         after->second);
  }
  return {};
}

struct Settings {
  std::vector<std::string> shared, differing;
};

Settings settings_of(const ModelRunPair& pair) {
  std::map<std::string, std::pair<std::string, std::string>> all = {{"model", {pair.before.model, pair.after.model}}};
  for (const auto& [name, value] : pair.before.settings) all[name].first = value;
  for (const auto& [name, value] : pair.after.settings) all[name].second = value;
  Settings settings;
  for (const auto& [name, both] : all) {
    if (both.first != both.second) {
      settings.differing.push_back(fmt::format("{} is '{}' before and '{}' after", name, both.first, both.second));
    } else if (!both.first.empty()) {
      settings.shared.push_back(fmt::format("{} {}", name, both.first));
    }
  }
  return settings;
}

ModelRun model_run(const Json& json, const std::string& file) {
  ModelRun run{file};
  if (json.is_object()) {
    at(json, "/results").is_object() ? read_lm_eval(json, run) : read_bench(json, run);
    for (const char* key : {"/model_id", "/model_name"}) {
      if (at(json, key).is_string()) run.model = at(json, key).get<std::string>();
    }
  }
  if (run.metrics.empty()) {
    throw bad_input(
        "{} {}. --before and --after take what `vllm bench serve --save-result`, `vllm bench latency` or `throughput` "
        "with --output-json, or `lm_eval --output_path` wrote",
        file, json.is_discarded() ? "is not JSON, or is cut short" : "holds no metric that routerlab knows");
  }
  return run;
}

}  // namespace

std::vector<ModelRun> parse_model_runs(std::string_view text, const std::string& file) {
  std::vector<ModelRun> runs;
  std::istringstream stream(without_python_words(text));
  do {
    Json json;
    try {
      stream >> json;
    } catch (const Json::exception&) {
      json = Json(Json::value_t::discarded);
    }
    runs.push_back(model_run(json, file));
  } while (!(stream >> std::ws).eof());
  for (size_t i = 0; runs.size() > 1 && i < runs.size(); ++i) runs[i].file += fmt::format(" (run {})", i + 1);
  return runs;
}

std::vector<ModelRunPair> pair_model_runs(const std::vector<ModelRun>& before, std::vector<ModelRun> after) {
  const auto left_over = [](const ModelRun& run, const char* other) {
    return bad_input("{} is from {}, and {} has no such run left to go with it", run.file, run.tool, other);
  };
  std::vector<ModelRunPair> pairs;
  for (const ModelRun& run : before) {
    const auto partner = std::ranges::find(after, run.tool, &ModelRun::tool);
    if (partner == after.end()) throw left_over(run, "--after");
    pairs.push_back({run, std::move(*partner)});
    after.erase(partner);
  }
  if (!after.empty()) throw left_over(after.front(), "--before");
  return pairs;
}

std::string unmeasured_text(const std::vector<ModelRunPair>& pairs) {
  const auto accuracy_pairs =
      std::ranges::count_if(pairs, [](const ModelRunPair& pair) { return pair.before.tool == "lm_eval"; });
  if (pairs.empty()) return "Serving speed and model accuracy were not measured.";
  if (accuracy_pairs == std::ssize(pairs)) return "Serving speed was not measured.";
  return accuracy_pairs == 0 ? "Model accuracy was not measured." : "";
}

std::string end_to_end_summary(const ModelRunPair& pair) {
  constexpr size_t most_named = 3;
  if (const std::string why = why_void(pair); !why.empty())
    return fmt::format("{}: the comparison is void: {}.", pair.before.tool, why);
  std::vector<std::string> worse, better, level, parts;
  for (const std::vector<Cell>& row : metrics_table(pair).rows) {
    const Cell &change = row.at(3), &result = row.back();
    (result.tone == Tone::bad    ? worse
     : result.tone == Tone::good ? better
                                 : level)
        .push_back(fmt::format("{} ({})", row.front().text, change.text == absent ? result.text : change.text));
  }
  for (auto [words, metrics] : {std::pair("WORSE", worse), {"better", better}, {"no different", level}}) {
    if (metrics.size() > most_named + 1) {
      metrics[most_named] = fmt::format("and {} more", metrics.size() - most_named);
      metrics.resize(most_named + 1);
    }
    if (!metrics.empty()) parts.push_back(fmt::format("{} in {}", words, join(metrics, ", ")));
  }
  const bool differ = !settings_of(pair).differing.empty();
  return fmt::format("{}, one run before and one after{}: {}.", pair.before.tool, differ ? " WITH OTHER SETTINGS" : "",
                     join(parts, "; "));
}

void add_end_to_end(Document& document, const ModelRunPair& pair) {
  const auto [shared, differing] = settings_of(pair);
  document.paragraph(fmt::format("{}: {} and {}{}.", pair.before.tool, pair.before.file, pair.after.file,
                                 shared.empty() ? "" : "; " + join(shared, ", ")));
  if (const std::string why = why_void(pair); !why.empty())
    return document.paragraph(fmt::format("The comparison is void: {}.", why), Tone::bad);
  if (!differing.empty()) document.paragraph(fmt::format("The runs differ: {}.", join(differing, "; ")), Tone::bad);
  Table table = metrics_table(pair);
  const size_t rows = table.rows.size();
  if (rows > most_metrics) {
    std::ranges::stable_partition(table.rows, [](const auto& row) { return row.back().tone == Tone::bad; });
    table.rows.resize(most_metrics);
  }
  document.table(std::move(table));
  if (rows > most_metrics)
    document.paragraph(fmt::format("These are {} of {} metrics, the worse ones first.", most_metrics, rows));
}

}  // namespace routerlab
