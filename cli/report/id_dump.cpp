#include "cli/report/id_dump.h"

#include <poll.h>

#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/support/files.h"
#include "core/support/text.h"
#include "runtime/client/process.h"

namespace routerlab::cli {
namespace {

constexpr uintmax_t max_dump_bytes = uintmax_t{1} << 30;
constexpr int64_t max_dump_layers = 1024;

int64_t size_of_shape(const std::vector<int64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

}  // namespace

IdDump::IdDump(std::string side) : side_(std::move(side)) {
  const TemporaryFolder folder;
  Program program = python_module("routerlab.convert.id_dumps");
  program.arguments.insert(program.arguments.end(), {side_, folder.path()});
  ChildProcess python(program);
  pollfd closed{python.socket(), POLLIN};
  poll(&closed, 1, -1);
  const std::string end = python.finish(5);
  if (exists(folder.path() / "refused"))
    throw bad_input("{}", read_text_file(folder.path() / "refused", max_dump_bytes));
  if (!exists(folder.path() / "shapes.json")) {
    throw machine_unable(
        "{} is no fixture, and {}, which reads dumps of ids, {}. Install Python 3.10 or newer with numpy "
        "and safetensors, or set ROUTERLAB_PYTHON",
        side_, program.arguments.front(), end);
  }
  Json::parse(read_text_file(folder.path() / "shapes.json", max_dump_bytes)).get_to(shapes_);
  bytes_ = read_text_file(folder.path() / "ids", max_dump_bytes);
  if (bytes_.empty()) throw bad_input("{} holds no ids", side_);
}

// Its tokens are those of the dump, and not of the other side.
DumpShape IdDump::shape(DumpShape hint) const {
  const int64_t ids = std::ssize(bytes_) / static_cast<int64_t>(sizeof(int32_t));
  const std::vector<int64_t>& front = shapes_.front();
  DumpShape found = hint;
  if (!is_flat()) found = {0, front.size() > 2 ? front[front.size() - 2] : 1, front.back()};
  // A server leaves out the last token of each request, and the other side may too.
  for (const int64_t tokens : {hint.tokens - std::ssize(shapes_), hint.tokens}) {
    if (found.layers == 0 && found.top_k > 0 && tokens > 0 && ids % (tokens * found.top_k) == 0)
      found.layers = ids / (tokens * found.top_k);
  }
  const auto fits = [&](const std::vector<int64_t>& one) {
    return size_of_shape(one) % (found.layers * found.top_k) == 0 && one.size() == front.size() &&
           (is_flat() || std::equal(one.begin() + 1, one.end(), front.begin() + 1));
  };
  if (found.layers == 0 || found.top_k == 0 || !std::ranges::all_of(shapes_, fits)) {
    throw bad_input("{} has {}, and {}", side_, counted(ids, "id"),
                    is_flat() ? "their shape does not follow from the other side: give the right --dump-shape LAYERS,K"
                              : "its requests have different shapes: give one model's");
  }
  found.tokens = ids / (found.layers * found.top_k);
  return found;
}

RecordedSide IdDump::layers(DumpShape hint) const {
  auto [tokens, layers, top_k] = shape(hint);
  const auto is_near = [&](int64_t count) { return std::abs(count - hint.tokens) <= 1; };
  const bool layers_first = shapes_.size() == 1 && shapes_[0].size() == 3 && is_near(layers) && !is_near(tokens);
  if (layers_first) std::swap(tokens, layers);
  if (layers > max_dump_layers || top_k > max_top_k) {
    throw bad_input(
        "{} reads as {} layers of {} experts a token: give [tokens, layers, k], with up to {} layers and {} experts",
        side_, layers, top_k, max_dump_layers, max_top_k);
  }
  // A row of -1 stands for each request's last token, if the other side has those.
  const bool has_gaps = shapes_.size() > 1 && hint.tokens == tokens + std::ssize(shapes_);
  const int64_t rows = has_gaps ? hint.tokens : tokens;
  RecordedSide side;
  for (int64_t layer = 0; layer < layers; ++layer) {
    std::vector<int32_t> ids(rows * top_k, no_expert);
    int64_t token = 0, row = 0;
    for (const std::vector<int64_t>& request : shapes_) {
      for (const int64_t end = token + size_of_shape(request) / (layers * top_k); token < end; ++token, ++row) {
        const int64_t from = layers_first ? layer * tokens + token : token * layers + layer;
        std::memcpy(&ids[row * top_k], &bytes_[from * top_k * sizeof(int32_t)], top_k * sizeof(int32_t));
      }
      row += has_gaps ? 1 : 0;
    }
    side.push_back({side_, "", layers > 1 ? std::to_string(layer) : "", rows, static_cast<int>(top_k),
                    Matrix::from_integers(rows, top_k, ids)});
  }
  return side;
}

}  // namespace routerlab::cli
