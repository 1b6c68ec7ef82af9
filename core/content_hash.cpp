#include "core/content_hash.h"

#include "core/names.h"
#include "core/random.h"

namespace routerlab {

ContentHash& ContentHash::add(std::string_view text) {
  state_ = mix(state_ + text.size() + 1);
  for (size_t at = 0; at < text.size(); at += sizeof state_) {
    uint64_t word = 0;
    memcpy(&word, text.data() + at, std::min(sizeof word, text.size() - at));
    state_ = mix(state_ ^ word);
  }
  return *this;
}

ContentHash& ContentHash::add(const Matrix& matrix) {
  if (!matrix) return add("absent");
  add(fmt::format("{} {} {}", name_of(matrix.dtype()), matrix.rows(), matrix.columns()));
  return add({reinterpret_cast<const char*>(matrix.bytes().data()), matrix.bytes().size()});
}

std::string ContentHash::hex() const { return fmt::format("{:016x}", state_); }

}  // namespace routerlab
