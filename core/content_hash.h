// A 64-bit fingerprint that tells contents apart. It is no defence against forgery.
#pragma once

#include <string>
#include <string_view>

#include "core/matrix.h"

namespace routerlab {

class ContentHash {
 public:
  ContentHash& add(std::string_view text);
  ContentHash& add(const Matrix& matrix);  // its type and shape too
  std::string hex() const;

 private:
  uint64_t state_ = 0;
};

}  // namespace routerlab
