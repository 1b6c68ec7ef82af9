// A 64-bit fingerprint that tells contents apart. It is no defence against forgery.
#pragma once

#include <string>
#include <string_view>

#include "core/tensor/matrix.h"

namespace routerlab {

class ContentHash {
 public:
  ContentHash& add(std::string_view text);
  ContentHash& add(const Matrix& matrix);  // its type and shape too

  // The same, for a matrix that comes in pieces. All but the last must have a multiple of 8 rows.
  ContentHash& begin_matrix(DType dtype, int64_t rows, int64_t columns);
  ContentHash& add_rows(const Matrix& piece);

  std::string hex() const;

 private:
  ContentHash& add_words(std::string_view text);

  uint64_t state_ = 0;
};

}  // namespace routerlab
