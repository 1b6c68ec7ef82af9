// Whether two tables of ids are of the same tokens and the same experts, and how to make them so.
// A table is int32 [tokens, k]. A row that starts with a negative id has no route, and counts for nothing.
#pragma once

#include <map>
#include <optional>

#include "core/tensor/matrix.h"

namespace routerlab {

// Tokens from `first` on, of the first side, are those from `first + shift` on of the second.
struct Stretch {
  int64_t first = 0;
  int64_t count = 0;
  int64_t shift = 0;

  bool operator==(const Stretch&) const = default;
};

using Alignment = std::vector<Stretch>;
using Renumbering = std::map<int32_t, int32_t>;

constexpr int64_t largest_shift = 16;

// The tables may hold only the first of the sides' tokens; the last shift then holds to the end. The shift can change
// along the way by up to largest_shift, as when each request lacks a token. It starts as 0, or as whatever makes the
// sides end together.
Alignment align_tokens(const Matrix& first, const Matrix& second, int64_t first_tokens, int64_t second_tokens);

// Rows of both that stand for the same tokens, as far as the tables go, and up to `most`.
std::pair<Matrix, Matrix> aligned_rows(const Matrix& first, const Matrix& second, const Alignment& alignment,
                                       int64_t most);

// The share of a row's ids that the other table's row lacks, on average. Absent if no row has a route in both.
// With a `turn`, each row is held against the one that many further on, which shows what chance gives.
std::optional<double> mismatch(const Matrix& first, const Matrix& second, int64_t turn = 0);

// Whether a mismatch is small, and so much smaller than another that what was changed between them explains that one.
bool explains(double after, double before);

// New numbers for the ids of `second`, if those explain how it differs from `first`. They are found on half of the
// rows and tried on the others, since with few tokens some numbering always fits.
std::optional<Renumbering> find_renumbering(const Matrix& first, const Matrix& second);
void renumber(Matrix& ids, const Renumbering& numbers);

}  // namespace routerlab
