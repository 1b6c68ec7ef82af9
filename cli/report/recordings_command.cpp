#include "cli/report/recordings_command.h"

#include <algorithm>

#include "cli/common/delivery.h"
#include "core/support/files.h"
#include "core/support/text.h"
#include "stages/route/recordings/compare_recordings.h"
#include "stages/route/recordings/recordings_report.h"

namespace routerlab::cli {
namespace {

namespace fs = std::filesystem;

struct Side {
  std::string path;
  std::vector<std::string> names;  // that it may mean
};

// Both a path and a name may hold a colon, so the path is the shortest start that is a file.
Side parse_side(const std::string& text) {
  std::error_code ignored;
  size_t colon = fs::exists(text, ignored) ? std::string::npos : text.find(':');
  while (colon != std::string::npos && !fs::is_regular_file(text.substr(0, colon), ignored))
    colon = text.find(':', colon + 1);
  Side side{text.substr(0, colon), {}};
  for (const Recording& recording : FixtureFile(side.path).read(0, 1).recordings) side.names.push_back(recording.name);
  if (side.names.empty()) throw bad_input("{} holds no recording: record or import the outputs too", side.path);
  if (colon == std::string::npos) return side;
  const std::string name = text.substr(colon + 1);
  if (std::ranges::count(side.names, name) == 0)
    throw bad_input("{} has no recording '{}': it has {}", side.path, name, join(side.names, ", "));
  return {side.path, {name}};
}

bool same_file(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

}  // namespace

ExitCode RecordingsCommand::run(const std::string& command) const {
  if (sides.empty() || sides.size() > 2) throw bad_input("give two recordings, each as FILE.h5 or FILE.h5:NAME");
  Side first = parse_side(sides.front());
  Side second = parse_side(sides.back());
  if (sides.size() == 1) {
    if (first.names.size() != 2)
      throw bad_input("one file alone must hold exactly two recordings: give two, each as FILE.h5 or FILE.h5:NAME");
    first.names.pop_back();
    second.names.erase(second.names.begin());
  }
  for (const Side* side : {&first, &second}) {
    if (side->names.size() > 1)
      throw bad_input("{0} holds several recordings ({1}): choose one, as {0}:NAME", side->path,
                      join(side->names, ", "));
  }
  require_new_outputs({json_path, markdown_path}, {first.path, second.path});

  RecordingComparison comparison = routerlab::compare_recordings({FixtureFile(first.path), first.names.front()},
                                                                 {FixtureFile(second.path), second.names.front()},
                                                                 !same_file(first.path, second.path));
  comparison.command = command;
  const Document report = recordings_report(comparison);
  Delivery delivery;
  delivery.file(json_path, [&] { return to_json_text(comparison); });
  delivery.file(markdown_path, [&] { return to_markdown(report); });
  delivery.print(report);
  delivery.finish();
  return comparison.difference.identical() ? ExitCode::ok : ExitCode::check_failed;
}

}  // namespace routerlab::cli
