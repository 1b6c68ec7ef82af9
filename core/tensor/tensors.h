// Tensors by name, and the part that each plays in a call.
#pragma once

#include <array>
#include <map>
#include <string>

#include "core/tensor/matrix.h"

namespace routerlab {

// All that the worker does with a tensor follows from this. The values are part of the C interface.
enum class Role : int32_t {
  weight,     // constant, so it may be read before the PDL wait. It is cold when timed
  parameter,  // likewise, but it stays warm
  input,      // poisoned round its edges. The first is written by the producer, and slowed by race probes
  in_out,     // as an input, and also a result. It is restored before each launch
  output      // pre-filled, between guard bands
};
constexpr auto enum_names(Role /*tag*/) { return std::array{"weight", "parameter", "input", "in_out", "output"}; }

constexpr bool is_constant(Role role) { return role == Role::weight || role == Role::parameter; }
constexpr bool is_fed(Role role) { return role == Role::input || role == Role::in_out; }
constexpr bool is_result(Role role) { return role == Role::in_out || role == Role::output; }

// Every byte of an output of integers before a launch. Zeros or ones would pass for expert 0 or for "no expert".
constexpr int unwritten_byte = 0x7F;

struct TensorSpec {
  std::string name;  // in C, Python and messages
  Role role = Role::input;
  View shape;               // without data. An optional tensor that is absent has no columns
  bool per_token = true;    // row r belongs to token r alone, and the rows are as many as the batch has tokens
  bool is_vector = false;   // tiers see one axis
  bool strided = false;     // its rows may lie apart, and at any address
  bool offered = true;      // false for an output that gets no buffer, and may still be returned
  std::string label;        // in a sentence, if the name will not do: "hidden states"
  int64_t last_axis = 0;    // if not 0, tiers see three axes: each row is cut into pieces of this length
  bool is_packed = false;   // its uint8 are bytes, and not truth values
  bool any_length = false;  // a result of which a tier may choose the number of rows

  const std::string& phrase() const { return label.empty() ? name : label; }
};

using Signature = std::vector<TensorSpec>;

inline View dense(DType dtype, int64_t rows, int64_t columns) { return {nullptr, dtype, rows, columns, columns}; }

// Both give null if there is none.
const TensorSpec* find_tensor(const Signature& signature, std::string_view name);
const TensorSpec* first_input(const Signature& signature);
bool has_role(const Signature& signature, Role role);

class Tensors : public std::map<std::string, Matrix, std::less<>> {
 public:
  using map::map;
  using map::operator[];
  // An absent matrix if there is none of that name.
  const Matrix& operator[](const std::string& name) const;
};

// Any row may be taken, any number of times. An absent matrix stays absent.
Matrix gather_rows(const Matrix& matrix, std::span<const int64_t> rows);

// `count` numbers from `first` on, each modulo `period`.
std::vector<int64_t> run_of(int64_t first, int64_t count, int64_t period = INT64_MAX);

}  // namespace routerlab
