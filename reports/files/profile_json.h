// The part of the results' JSON that router-profile and router-report compare write.
#pragma once

#include "core/results/json.h"
#include "reports/compare/comparison.h"

namespace routerlab {

ROUTERLAB_JSON(FixtureSummary, name, origin, model, revision, layer, license, hash, tokens, spec)

void to_json(Json& out, const ProfileResults& results);
void from_json(const Json& in, ProfileResults& results);
void to_json(Json& out, const Comparison& comparison);

}  // namespace routerlab
