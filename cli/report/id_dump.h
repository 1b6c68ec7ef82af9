// The expert ids that a server dumped, without hidden states. python/routerlab/convert/id_dumps.py reads the formats.
#pragma once

#include "stages/route/recordings/recorded_layer.h"

namespace routerlab::cli {

// What bare base64 does not say of itself. Each is 0 if it is not known.
struct DumpShape {
  int64_t tokens = 0;  // of the other side
  int64_t layers = 0;
  int64_t top_k = 0;
};

class IdDump {
 public:
  // FILE or FILE:NAME.
  explicit IdDump(std::string side);

  bool is_flat() const { return shapes_.front().size() == 1; }
  // Throws bad_input if its shape stays open.
  RecordedSide layers(DumpShape hint) const;

 private:
  DumpShape shape(DumpShape hint) const;

  std::string side_;
  std::vector<std::vector<int64_t>> shapes_;  // of each request
  std::string bytes_;                         // of all their ids, as int32
};

}  // namespace routerlab::cli
