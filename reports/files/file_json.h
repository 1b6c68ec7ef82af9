// For the code that changes a file's JSON, or writes a format of its own.
#pragma once

#include "core/results/json.h"
#include "core/results/verify_results.h"

namespace routerlab {

constexpr const char* verify_format = "routerlab-verify";
constexpr const char* profile_format = "routerlab-profile";

ROUTERLAB_JSON(Difference, tokens, values, values_differing, max_ulp, ulp_dtype, max_absolute, rerouted, reordered,
               reweighted)

// With its format and version.
std::string labelled_text(Json file, const std::string& format);

// None if `object` has no such list.
std::vector<Json*> items_of(Json& object, const char* list);
// Those of a shard's chunks too.
std::vector<Json*> runs_in(Json& file);

// Gives `object` the keys that it lacks.
void fill_in(Json& object, const Json& defaults);

}  // namespace routerlab
