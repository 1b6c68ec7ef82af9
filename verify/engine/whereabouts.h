// Where a fault lies: at which batch sizes, and in which rows and places.
#pragma once

#include <functional>
#include <set>

#include "verify/engine/judgement.h"

namespace routerlab {

// Whether the tier was wrong at each batch size that was tried.
using SizeOutcomes = std::map<int64_t, bool>;
// Tries one more. Nothing if it cannot be tried.
using WrongAt = std::function<std::optional<bool>(int64_t batch_size)>;

// "wrong from M = 513 to 4095; right at M = 1-3, 8, 512, 4096". With `wrong_at` it first finds the edges, by bisection.
std::string wrong_sizes_text(SizeOutcomes tried, const WrongAt& wrong_at = {});

// "At M = 513: 1 of 513 rows, in row 512 of a batch; experts 0-31". A recording has the batch size 0.
std::string places_text(const Judgement& judgement, int64_t rows, int64_t batch_size);

// "experts 0-31". Nothing where the numbers are too scattered to tell anything.
std::string short_list(const std::set<int64_t>& numbers, const char* noun);

}  // namespace routerlab
