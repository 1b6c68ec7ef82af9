// One side's routes through one layer: a fixture's recording, or the bare ids that a server dumped.
#pragma once

#include "fixtures/fixture_file.h"

namespace routerlab {

// Some of its tokens.
struct RecordedRows {
  std::optional<Fixture> fixture;  // the router and its input, without recordings; absent for bare ids
  Outputs outputs;                 // with logical ids
  int top_k = 0;

  std::span<const int32_t> ids(int64_t row) const { return outputs.ids.row<int32_t>(row).first(top_k); }
  // False for padding, and for a row that a server never filled in.
  bool has_route(int64_t row) const;
  // The k ids of each row, or -1s where it has no route.
  Matrix routes() const;
};

struct RecordedLayer {
  std::string path, recording;  // the second is empty for bare ids
  std::string number;           // of the layer, if that is known
  int64_t tokens = 0;
  int top_k = 0;
  Matrix dumped;  // [tokens, k]

  // Throws bad_input unless the recording has ids.
  static RecordedLayer of_fixture(const std::string& path, const std::string& recording);

  bool is_bare() const { return static_cast<bool>(dumped); }
  FixtureSummary summary() const;
  // Gives ranges of its rows, for as long as it lives. A file is open until then.
  std::function<RecordedRows(int64_t first, int64_t count)> open() const;
};

// By rising layer.
using RecordedSide = std::vector<RecordedLayer>;

}  // namespace routerlab
