// Results as versioned JSON. docs/results.md describes the format.
#pragma once

#include <filesystem>
#include <variant>

#include "core/results/profile_results.h"
#include "core/results/verify_results.h"
#include "reports/compare/comparison.h"

namespace routerlab {

using Results = std::variant<VerifyResults, ProfileResults>;

std::string to_json_text(const VerifyResults& results);
std::string to_json_text(const ProfileResults& results);
std::string to_json_text(const Comparison& comparison);

// Both throw bad_input for anything but results of a version that this build knows. `source` names the text in errors.
Results parse_results(std::string_view text, std::string_view source);
Results read_results(const std::filesystem::path& path);

}  // namespace routerlab
