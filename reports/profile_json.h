// The part of the results' JSON that router-profile writes.
#pragma once

#include "core/json.h"
#include "core/profile_results.h"

namespace routerlab {

ROUTERLAB_JSON(FixtureSummary, name, origin, model, revision, layer, license, hash, tokens, spec)

void to_json(Json& out, const ProfileResults& results);
void from_json(const Json& in, ProfileResults& results);

}  // namespace routerlab
