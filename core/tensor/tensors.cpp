#include "core/tensor/tensors.h"

#include <algorithm>

namespace routerlab {

const TensorSpec* find_tensor(const Signature& signature, std::string_view name) {
  const auto found = std::ranges::find(signature, name, &TensorSpec::name);
  return found == signature.end() ? nullptr : &*found;
}

const TensorSpec* first_input(const Signature& signature) {
  const auto found = std::ranges::find_if(signature, is_fed, &TensorSpec::role);
  return found == signature.end() ? nullptr : &*found;
}

bool has_role(const Signature& signature, Role role) {
  return std::ranges::any_of(signature,
                             [&](const TensorSpec& one) { return one.role == role && one.shape.columns > 0; });
}

const Matrix& Tensors::operator[](const std::string& name) const {
  static const Matrix absent;
  const auto found = find(name);
  return found == end() ? absent : found->second;
}

Matrix gather_rows(const Matrix& matrix, std::span<const int64_t> rows) {
  if (!matrix) return {};
  Matrix gathered(matrix.dtype(), std::ssize(rows), matrix.columns());
  for (int64_t i = 0; i < gathered.rows(); ++i) std::ranges::copy(matrix.row_bytes(rows[i]), gathered.view().row(i));
  return gathered;
}

std::vector<int64_t> run_of(int64_t first, int64_t count, int64_t period) {
  std::vector<int64_t> numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = (first + i) % period;
  return numbers;
}

}  // namespace routerlab
