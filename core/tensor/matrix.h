// A dense row-major matrix on the host that keeps its values in their stored type.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/tensor/view.h"

namespace routerlab {

class SharedBlock;

class Matrix {
 public:
  Matrix() = default;
  Matrix(DType dtype, int64_t rows, int64_t columns)
      : dtype_(dtype), rows_(rows), columns_(columns), bytes_(rows * columns * size_of(dtype)) {}

  // For a large constant. Its copies, its runs of rows and the worker all see the same bytes, so fill it first.
  static Matrix shared(DType dtype, int64_t rows, int64_t columns);
  static Matrix within(std::shared_ptr<SharedBlock> block, int64_t offset, DType dtype, int64_t rows, int64_t columns);

  // Rounds to nearest even.
  static Matrix from_floats(DType dtype, int64_t rows, int64_t columns, std::span<const float> values);
  static Matrix from_integers(int64_t rows, int64_t columns, std::span<const int32_t> values);

  // A matrix without columns stands for an absent one. One without rows is present.
  explicit operator bool() const { return columns_ > 0; }
  bool operator==(const Matrix& other) const;

  DType dtype() const { return dtype_; }
  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  std::span<std::byte> bytes() { return {data(), size()}; }
  std::span<const std::byte> bytes() const { return {data(), size()}; }
  // Null unless it is shared.
  const std::shared_ptr<SharedBlock>& block() const { return block_; }

  View view() const { return {data(), dtype_, rows_, columns_, columns_}; }

  template <class T>
  std::span<T> row(int64_t index) {
    return {view().row<T>(index), static_cast<size_t>(columns_)};
  }
  template <class T>
  std::span<const T> row(int64_t index) const {
    return {view().row<T>(index), static_cast<size_t>(columns_)};
  }
  std::span<const std::byte> row_bytes(int64_t index) const {
    return {view().row(index), static_cast<size_t>(view().row_bytes())};
  }

  // For floating types.
  std::vector<float> floats(int64_t row) const;
  std::vector<float> floats() const;
  Matrix converted(DType dtype) const;

  // For integer types. An int64 beyond int32 is clamped, so that it stays out of any range of ids.
  Matrix as_int32() const;

  // Neither copies a shared matrix. An absent one stays absent.
  Matrix run_of_rows(int64_t first, int64_t count) const;
  Matrix first_rows(int64_t count) const;

 private:
  std::byte* data() const { return block_ ? in_block_ : const_cast<std::byte*>(bytes_.data()); }
  size_t size() const { return block_ ? rows_ * columns_ * size_of(dtype_) : bytes_.size(); }

  DType dtype_ = DType::fp32;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  std::vector<std::byte> bytes_;
  std::shared_ptr<SharedBlock> block_;
  std::byte* in_block_ = nullptr;
};

}  // namespace routerlab
