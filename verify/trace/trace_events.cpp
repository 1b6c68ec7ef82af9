#include "verify/trace/trace_events.h"

#include <zlib.h>

#include <cctype>
#include <istream>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <tuple>

#include "core/support/error.h"
#include "core/support/text.h"

namespace routerlab {
namespace {

using Json = nlohmann::json;

// zlib passes a file that is not compressed through as it is.
class TraceStream : public std::streambuf {
 public:
  explicit TraceStream(const std::filesystem::path& path) : path_(path), file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) throw bad_input("cannot read the trace {}: {}", path_, std::strerror(errno));
  }

 private:
  int_type underflow() override {
    const int count = gzread(file_.get(), buffer_.data(), static_cast<unsigned>(buffer_.size()));
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status != Z_OK) {
      throw bad_input(
          "cannot read the trace {}: {}", path_,
          status == Z_ERRNO ? std::strerror(errno) : "its gzip data is damaged or cut short. Copy it again");
    }
    total_ += count;
    if (total_ > max_trace_bytes) {
      throw bad_input("{} holds over {} GB of JSON: record fewer steps, or without stacks", path_,
                      max_trace_bytes >> 30);
    }
    setg(buffer_.data(), buffer_.data(), buffer_.data() + count);
    return count == 0 ? traits_type::eof() : traits_type::to_int_type(buffer_[0]);
  }

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  std::vector<char> buffer_ = std::vector<char>(1 << 16);
  int64_t total_ = 0;
};

// The whole number that follows `key` where that starts a word, as in "M=8", and not in "DIM=8" or "M=8k".
std::optional<int64_t> number_after(std::string_view name, std::string_view key) {
  const auto in_word = [&](size_t at) {
    return at < name.size() && (std::isalnum(static_cast<unsigned char>(name[at])) != 0 || name[at] == '_');
  };
  for (size_t at = name.find(key); at != std::string_view::npos; at = name.find(key, at + 1)) {
    if (at > 0 && in_word(at - 1)) continue;
    size_t end = at + key.size();
    while (in_word(end) || (end < name.size() && (name[end] == '-' || name[end] == '.'))) ++end;
    return parse_integer(name.substr(at + key.size(), end - at - key.size()));
  }
  return std::nullopt;
}

std::optional<int64_t> sum_of(std::optional<int64_t> a, std::optional<int64_t> b) {
  if (!a || !b || *a < 0 || *b < 0 || *a > max_batch_size || *b > max_batch_size) return std::nullopt;
  return *a + *b;
}

// execute_context_REQUESTS(TOKENS)_generation_REQUESTS(TOKENS), or execute_TOKENS_context_... with more detail.
std::optional<int64_t> vllm_tokens(const std::string& name) {
  const std::vector<std::string> words = split(name, '_');
  const auto bracketed = [](const std::string& word) -> std::optional<int64_t> {
    const size_t open = word.find('(');
    if (open == std::string::npos || !word.ends_with(')')) return std::nullopt;
    return parse_integer(word.substr(open + 1, word.size() - open - 2));
  };
  if (words.size() == 6 && words[2] == "context") return parse_integer(words[1]);
  if (words.size() == 5 && words[1] == "context") return sum_of(bracketed(words[2]), bracketed(words[4]));
  return std::nullopt;
}

// bs counts requests, which are tokens only in plain decoding. Detailed annotations count the tokens of generation
// and of context. A draft model's steps are not the target's.
std::optional<int64_t> sglang_tokens(const std::string& name) {
  if (!name.starts_with("step[") || name.starts_with("step[draft")) return std::nullopt;
  const std::optional<int64_t> generation = number_after(name, "g_sq=");
  if (generation) return sum_of(generation, number_after(name, "c_sq=").value_or(0));
  if (name.starts_with("step[decode ")) return number_after(name, "bs=");
  if (name.starts_with("step[extend ") || name.starts_with("step[prefill ")) return number_after(name, "toks=");
  return std::nullopt;
}

const Json& member(const Json& object, const char* key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : ""; }
int int_of(const Json& value) { return value.is_number_integer() ? value.get<int>() : 0; }

std::array<int, 3> triple_of(const Json& value) {
  if (!value.is_array() || value.size() != 3) return {};
  return {int_of(value[0]), int_of(value[1]), int_of(value[2])};
}

// Only for operators whose signature says which input holds the tokens. Elsewhere a weight's rows could pass for M.
std::optional<int64_t> operator_rows(const std::string& name, const Json& inputs) {
  static const std::map<std::string, size_t> token_input = {{"aten::linear", 0}, {"aten::matmul", 0},
                                                            {"aten::mm", 0},     {"aten::addmm", 1},
                                                            {"aten::topk", 0},   {"aten::softmax", 0}};
  const auto found = token_input.find(name);
  if (found == token_input.end() || !inputs.is_array() || inputs.size() <= found->second) return std::nullopt;
  const Json& shape = inputs[found->second];
  if (!shape.is_array() || shape.empty()) return std::nullopt;
  int64_t rows = 1;
  for (size_t i = 0; i + 1 < shape.size(); ++i) {
    rows *= int_of(shape[i]);
    if (rows < 1 || rows > max_batch_size) return std::nullopt;
  }
  return rows;
}

class EventCollector {
 public:
  explicit EventCollector(std::string path) : path_(std::move(path)) {}

  void add(const Json& event) {
    if (text_of(member(event, "ph")) != "X" || !member(event, "ts").is_number()) return;
    const std::string category = lower_case(text_of(member(event, "cat")));
    const std::string name = text_of(member(event, "name"));
    const Json& arguments = member(event, "args");
    if (category == "kernel") {
      add_kernel(name, arguments);
    } else if (category == "cuda_runtime" || category == "cuda_driver" || category == "runtime") {
      add_launch(event, name, member(arguments, "correlation"));
    } else if (category == "user_annotation") {
      add_annotation(event, name);
    } else if (category == "cpu_op") {
      const auto rows = operator_rows(name, member(arguments, "Input Dims"));
      if (rows) events_.operators.push_back(span_of(event, rows));
    }
  }

  TraceEvents take() { return std::move(events_); }

 private:
  TraceEvents::Span span_of(const Json& event, std::optional<int64_t> batch_size) {
    const auto [thread, is_new] = threads_.try_emplace({member(event, "pid"), member(event, "tid")}, threads_.size());
    if (is_new) process_of_thread_.push_back(member(event, "pid"));
    const double start = member(event, "ts").get<double>();
    const Json& duration = member(event, "dur");
    return {thread->second, start, start + (duration.is_number() ? duration.get<double>() : 0), batch_size};
  }

  void add_kernel(const std::string& name, const Json& arguments) {
    const KernelLaunch kernel{name, triple_of(member(arguments, "grid")), triple_of(member(arguments, "block")),
                              int_of(member(arguments, "registers per thread")),
                              int_of(member(arguments, "shared memory"))};
    const auto [place, is_new] = kernels_.try_emplace({name, kernel.grid, kernel.block}, kernels_.size());
    if (is_new) events_.kernels.push_back(kernel);
    const Json& correlation = member(arguments, "correlation");
    events_.executions.push_back({correlation.is_number_integer() ? correlation.get<int64_t>() : 0, place->second});
  }

  void add_launch(const Json& event, const std::string& name, const Json& correlation) {
    if (!correlation.is_number_integer() || correlation.get<int64_t>() <= 0) return;
    const TraceEvents::Span span = span_of(event, std::nullopt);
    // The middle of the call stays inside its annotation when time stamps are rounded.
    const TraceEvents::Launch launch{span.thread, (span.start + span.end) / 2,
                                     name.find("GraphLaunch") != std::string::npos};
    const auto [first, is_new] = events_.launches.try_emplace(correlation.get<int64_t>(), launch);
    if (!is_new && process_of_thread_[first->second.thread] != process_of_thread_[span.thread]) {
      throw bad_input("{} merges several processes, whose kernels cannot be told apart: give one rank's trace", path_);
    }
  }

  void add_annotation(const Json& event, const std::string& name) {
    const std::string lower = lower_case(name);
    const bool from_vllm = lower.starts_with("execute_") && lower.find("context_") != std::string::npos;
    const bool from_sglang = lower.find("step[") != std::string::npos;
    auto tokens = from_vllm ? vllm_tokens(lower) : from_sglang ? sglang_tokens(lower) : number_after(name, "M=");
    if (!tokens && !from_vllm && !from_sglang) return;
    if (tokens && (*tokens < 1 || *tokens > max_batch_size)) tokens.reset();
    events_.steps.push_back(span_of(event, tokens));
  }

  std::string path_;
  TraceEvents events_;
  std::map<std::pair<Json, Json>, int> threads_;
  std::vector<Json> process_of_thread_;
  std::map<std::tuple<std::string, std::array<int, 3>, std::array<int, 3>>, size_t> kernels_;
};

}  // namespace

TraceEvents read_trace_events(const std::filesystem::path& path) {
  constexpr int max_depth = 64;
  const auto not_a_trace = [&](std::string_view why) {
    return bad_input("{} is not a Chrome trace: {}. Give the file that torch.profiler's export_chrome_trace wrote",
                     path.string(), why);
  };
  TraceStream buffer(path);
  std::istream stream(&buffer);
  EventCollector collector(path.string());
  bool in_events = false;
  bool has_events = false;
  // Each event is dropped once it is read, so memory does not grow with the events that are of no use here.
  const auto keep = [&](int depth, Json::parse_event_t kind, Json& value) {
    if (depth > max_depth) throw not_a_trace("it is nested too deeply");
    if (depth == 1 && kind == Json::parse_event_t::key) {
      in_events = value == "traceEvents";
      has_events |= in_events;
    }
    if (depth != 2 || kind != Json::parse_event_t::object_end) return true;
    if (in_events) collector.add(value);
    return false;
  };
  try {
    const Json rest = Json::parse(stream, keep);
  } catch (const Json::parse_error& error) {
    throw not_a_trace(fmt::format("its JSON is broken or cut short at byte {}", error.byte));
  } catch (const Json::out_of_range&) {
    throw not_a_trace("it holds a number that is out of range");
  }
  if (!has_events) throw not_a_trace("it has no traceEvents");
  return collector.take();
}

}  // namespace routerlab
