// Which tokens the judge takes, when it cannot afford all.
#include <set>

#include "stages/experts/judge.h"

namespace routerlab::experts {
namespace {

// On either side of a boundary between tiles. Kernels have tiles of 8, 16, 32, 48, 64, 128 and 256 rows.
bool is_at_edge(int64_t place) {
  const int64_t tile = place <= 64 ? 8 : place <= 256 ? 16 : 64;
  return place % tile == 0 || place % tile == tile - 1;
}

// A place where kernels go wrong, which some judged token must be in.
enum class Kind { first_of_expert, last_of_expert, place_in_expert, row_of_batch };
using Edge = std::pair<Kind, int64_t>;

// Each edge of each launch, with the token that is there.
std::vector<std::pair<Edge, int64_t>> edges_of(const Question& question, int64_t rows, int64_t batch_size) {
  std::vector<std::pair<Edge, int64_t>> edges;
  for (int64_t first = 0; first < rows; first += batch_size) {
    std::map<int32_t, std::vector<int64_t>> tokens_of;
    for (int64_t row = 0; row < std::min(batch_size, rows - first); ++row) {
      const int64_t token = (first + row) % question.inputs.tokens();
      if (is_at_edge(row) || row == batch_size - 1) edges.push_back({{Kind::row_of_batch, row}, token});
      for (const int32_t id : question.inputs.ids.row<int32_t>(token)) {
        if (id != no_expert) tokens_of[id].push_back(token);
      }
    }
    for (const auto& [expert, tokens] : tokens_of) {
      edges.push_back({{Kind::first_of_expert, expert}, tokens.front()});
      edges.push_back({{Kind::last_of_expert, expert}, tokens.back()});
      for (int64_t place = 0; place < std::ssize(tokens); ++place) {
        if (is_at_edge(place)) edges.push_back({{Kind::place_in_expert, place}, tokens[place]});
      }
    }
  }
  return edges;
}

}  // namespace

std::vector<int64_t> tokens_to_judge(const Question& question, int64_t rows, int64_t batch_size) {
  const int64_t used = std::min(rows, question.inputs.tokens());
  const int64_t spread = std::min(used, question.budget);
  std::set<int64_t> chosen;
  for (int64_t i = 0; i < spread; ++i) {
    if (question.has_answer(i * used / spread)) chosen.insert(i * used / spread);
  }
  if (spread == used) return {chosen.begin(), chosen.end()};

  const auto edges = edges_of(question, rows, batch_size > 0 ? batch_size : rows);
  std::set<Edge> met;
  for (const auto& [edge, token] : edges) {
    if (chosen.contains(token)) met.insert(edge);
  }
  for (const auto& [edge, token] : edges) {
    if (met.contains(edge) || !question.has_answer(token)) continue;
    met.insert(edge);
    chosen.insert(token);
  }
  return {chosen.begin(), chosen.end()};
}

}  // namespace routerlab::experts
