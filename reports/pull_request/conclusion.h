// What the contests come to, in one sentence for each candidate.
#pragma once

#include "reports/print/document.h"
#include "reports/pull_request/contests.h"

namespace routerlab {

// A loss is named as plainly as a gain. The candidates that failed come first, then those that are not verified.
std::vector<Paragraph> conclusions_of(const std::vector<Contest>& contests);

// "a, b and c"; or "7 fixtures" for more than `most`.
std::string few_text(std::vector<std::string> names, size_t most, const char* noun);

// "granite-3.1-1b", or "synthetic gpt-oss-120b".
std::string model_text(const FixtureSummary& fixture);

// "1.22x to 4.35x". There must be at least one.
std::string ratios_text(const std::vector<double>& ratios);

}  // namespace routerlab
