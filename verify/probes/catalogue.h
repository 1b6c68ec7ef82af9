// The probes that every stage has, and lists of probes as users give them.
#pragma once

#include <string_view>

#include "verify/engine/subject.h"

namespace routerlab::probes {

// Throws bad_input for a name that is no probe's. `where` says what gave it.
void require_probe(const StageJudge& judge, const std::string& name, std::string_view where);

// Names, `default` or `all`, with commas.
std::set<std::string> parse_probe_list(const StageJudge& judge, std::string_view list, std::string_view flag);

// Both sides of each power of two up to `largest`. Rising.
std::vector<int64_t> sizes_around_powers_of_two(int64_t largest);

}  // namespace routerlab::probes
