#include "core/support/content_hash.h"

#include "core/support/names.h"
#include "core/support/random.h"

namespace routerlab {

ContentHash& ContentHash::add(std::string_view text) {
  state_ = mix(state_ + text.size() + 1);
  return add_words(text);
}

ContentHash& ContentHash::add_words(std::string_view text) {
  for (size_t at = 0; at < text.size(); at += sizeof state_) {
    uint64_t word = 0;
    memcpy(&word, text.data() + at, std::min(sizeof word, text.size() - at));
    state_ = mix(state_ ^ word);
  }
  return *this;
}

ContentHash& ContentHash::add(const Matrix& matrix) {
  if (!matrix) return add("absent");
  return begin_matrix(matrix.dtype(), matrix.rows(), matrix.columns()).add_rows(matrix);
}

ContentHash& ContentHash::begin_matrix(DType dtype, int64_t rows, int64_t columns) {
  add(fmt::format("{} {} {}", name_of(dtype), rows, columns));
  state_ = mix(state_ + rows * columns * size_of(dtype) + 1);
  return *this;
}

ContentHash& ContentHash::add_rows(const Matrix& piece) {
  return add_words({reinterpret_cast<const char*>(piece.bytes().data()), piece.bytes().size()});
}

std::string ContentHash::hex() const { return fmt::format("{:016x}", state_); }

}  // namespace routerlab
