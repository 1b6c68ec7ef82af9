// Puts one input through each of our parsers. A refusal is fine; a crash, a hang or any other exception is a fault.
#pragma once

#include "core/support/error.h"
#include "fixtures/array_reader.h"
#include "fixtures/formats/model_config.h"
#include "fixtures/formats/tensor_source.h"

namespace routerlab::testing {

template <class Work>
bool accepts(Work work) {
  try {
    work();
    return true;
  } catch (const Error&) {
    return false;
  }
}

inline void read_both_ends(const StoredArray& array) {
  constexpr int64_t few = 256;
  ArrayReader reader(&array);
  if (reader.columns() > few) reader.require_shape(reader.rows() * reader.columns(), 1, "a column");
  std::vector<std::string> notes;
  is_integer(array.element) ? reader.expect_integers() : reader.expect_floats(notes);
  reader.read(std::max<int64_t>(reader.rows() - few, 0), few);
  reader.read(0, few);
}

inline bool read_arrays(const formats::Tensors& tensors) {
  bool all_read = !tensors.arrays.empty();
  for (const auto& entry : tensors.arrays) {
    const StoredArray& array = entry.second;
    all_read &= accepts([&] {
      read_both_ends(array);
      if (array.shape.size() >= 3 && array.shape[1] > 0) read_both_ends(slice(array, 1, array.shape[1] - 1));
    });
  }
  return all_read;
}

// Whether any parser took it whole.
inline bool parse_every_way(const std::string& input) {
  using formats::Bytes;
  bool taken = false;
  accepts([&] { taken |= read_arrays(formats::read_tensors(Bytes::of_text(input), "file")); });
  // As the pickle of a .pt, where no checksum shields the reader from a mutation.
  const auto entry = [](const std::string& text) {
    return formats::ZipEntry{Bytes::of_text(text), static_cast<int64_t>(text.size())};
  };
  formats::ZipEntries entries = {{"data.pkl", entry(input)}};
  for (const char* key : {"data/0", "data/1", "data/2", "data/3"}) entries.emplace(key, entry(std::string(512, '\1')));
  accepts([&] { taken |= read_arrays(formats::read_torch(entries, "", "file")); });
  taken |= accepts([&] { formats::parse_model_config(input); });
  taken |= accepts([&] { formats::parse_shard_index(input); });
  return taken;
}

}  // namespace routerlab::testing
