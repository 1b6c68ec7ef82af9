// The body of a pull request, with the three sections of vLLM's template (docs/pull-requests.md).
#pragma once

#include "reports/pull_request/contests.h"
#include "reports/pull_request/end_to_end.h"

namespace routerlab {

constexpr size_t most_body_characters = 65536;  // GitHub's limit
constexpr size_t most_shown_lines = 60;         // of markdown outside its folds, blank ones too

struct PullRequest {
  const Evidence& evidence;
  std::vector<Contest> contests;
  std::vector<ModelRunPair> end_to_end;
  std::string purpose;    // in the author's words
  std::string command;    // that wrote the body from files of router-verify and router-profile
  std::string source;     // that pip installs routerlab from; empty for a checkout
  std::string test_file;  // that was emitted, or nothing
  std::string picture;    // its path from the body, or nothing
};

// In markdown. What does not fit in the lines that show is folded. To fit GitHub's limit it leaves out folded
// details, then whole contests from the end, and says so.
std::string pull_request_body(const PullRequest& request);

}  // namespace routerlab
