#include "core/tensor/matrix.h"

#include <algorithm>
#include <limits>

#include "core/tensor/shared_block.h"

namespace routerlab {

Matrix Matrix::shared(DType dtype, int64_t rows, int64_t columns) {
  return within(SharedBlock::make(rows * columns * size_of(dtype)), 0, dtype, rows, columns);
}

Matrix Matrix::within(std::shared_ptr<SharedBlock> block, int64_t offset, DType dtype, int64_t rows, int64_t columns) {
  Matrix matrix(dtype, 0, columns);
  matrix.rows_ = rows;
  matrix.in_block_ = block->data() + offset;
  matrix.block_ = std::move(block);
  return matrix;
}

bool Matrix::operator==(const Matrix& other) const {
  return dtype_ == other.dtype_ && rows_ == other.rows_ && columns_ == other.columns_ && size() == other.size() &&
         (size() == 0 || data() == other.data() || memcmp(data(), other.data(), size()) == 0);
}

Matrix Matrix::from_floats(DType dtype, int64_t rows, int64_t columns, std::span<const float> values) {
  Matrix matrix(dtype, rows, columns);
  const View view = matrix.view();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column)
      write_element(view, row, column, values[row * columns + column]);
  }
  return matrix;
}

Matrix Matrix::from_integers(int64_t rows, int64_t columns, std::span<const int32_t> values) {
  Matrix matrix(DType::int32, rows, columns);
  std::copy_n(values.begin(), rows * columns, matrix.view().row<int32_t>(0));
  return matrix;
}

std::vector<float> Matrix::floats(int64_t row) const {
  std::vector<float> values(columns_);
  read_row(view(), row, values.data());
  return values;
}

std::vector<float> Matrix::floats() const {
  std::vector<float> values(rows_ * columns_);
  for (int64_t row = 0; row < rows_; ++row) read_row(view(), row, values.data() + row * columns_);
  return values;
}

Matrix Matrix::converted(DType dtype) const {
  return dtype == dtype_ ? *this : from_floats(dtype, rows_, columns_, floats());
}

Matrix Matrix::as_int32() const {
  if (dtype_ == DType::int32) return *this;
  using Limits = std::numeric_limits<int32_t>;
  Matrix narrow(DType::int32, rows_, columns_);
  auto* values = narrow.view().row<int32_t>(0);
  for (int64_t i = 0; i < rows_ * columns_; ++i) {
    const int64_t value = dtype_ == DType::int64 ? view().row<int64_t>(0)[i] : view().row<uint8_t>(0)[i];
    values[i] = static_cast<int32_t>(std::clamp<int64_t>(value, Limits::min(), Limits::max()));
  }
  return narrow;
}

Matrix Matrix::run_of_rows(int64_t first, int64_t count) const {
  if (!*this) return {};
  if (block_) return within(block_, view().row(first) - block_->data(), dtype_, count, columns_);
  Matrix run(dtype_, count, columns_);
  std::copy_n(view().row(first), run.size(), run.data());
  return run;
}

Matrix Matrix::first_rows(int64_t count) const { return run_of_rows(0, std::min(count, rows_)); }

}  // namespace routerlab
