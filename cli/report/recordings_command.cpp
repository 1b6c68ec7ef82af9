#include "cli/report/recordings_command.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "cli/common/export_options.h"
#include "cli/common/list_fixtures.h"
#include "cli/report/id_dump.h"
#include "core/support/files.h"
#include "core/support/progress.h"
#include "core/support/text.h"
#include "stages/route/recordings/compare_recordings.h"
#include "stages/route/recordings/recordings_report.h"

namespace routerlab::cli {
namespace {

constexpr uintmax_t max_token_text_bytes = uintmax_t{1} << 28;

struct GivenSide {
  std::string text, path;
  std::optional<std::string> name;

  // Both a path and a name may hold a colon, so the path is the shortest start that exists.
  explicit GivenSide(std::string given) : text(std::move(given)) {
    std::error_code ignored;
    size_t colon = std::filesystem::exists(text, ignored) ? std::string::npos : text.find(':');
    while (colon != std::string::npos && !std::filesystem::exists(text.substr(0, colon), ignored))
      colon = text.find(':', colon + 1);
    path = text.substr(0, colon);
    if (colon != std::string::npos) name = text.substr(colon + 1);
  }

  // The reader of fixtures says what is wrong with one that is missing or damaged.
  bool is_dump() const {
    std::error_code ignored;
    const std::string extension = lower_case(std::filesystem::path(path).extension().string());
    if (!std::filesystem::is_regular_file(path, ignored) || extension == ".h5" || extension == ".hdf5") return false;
    std::string start(4, '\0');
    std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
    return start != "\x89HDF";
  }
};

std::vector<std::string> recordings_in(const std::string& path) {
  std::vector<std::string> names;
  for (const Recording& recording : FixtureFile(path).read(0, 1).recordings) names.push_back(recording.name);
  if (names.empty()) throw bad_input("{} holds no recording: record or import the outputs too", path);
  return names;
}

// `place` picks one of exactly two recordings, for a side that stands for both.
RecordedSide fixtures_of(const GivenSide& given, std::optional<size_t> place = std::nullopt) {
  RecordedSide side;
  for (const std::string& path : list_fixture_files({given.path})) {
    const std::vector<std::string> names = recordings_in(path);
    if (place && (names.size() != 2 || given.name))
      throw bad_input("one file alone must hold exactly two recordings: give two, each as FILE.h5 or FILE.h5:NAME");
    if (given.name && std::ranges::count(names, *given.name) == 0)
      throw bad_input("{} has no recording '{}': it has {}", path, *given.name, join(names, ", "));
    if (!given.name && !place && names.size() > 1)
      throw bad_input("{} holds several recordings ({}): choose one, as {}:NAME", path, join(names, ", "), given.path);
    side.push_back(RecordedLayer::of_fixture(path, given.name.value_or(names.at(place.value_or(0)))));
  }
  for (RecordedLayer& layer : side) {
    if (side.size() > 1 && layer.number.empty()) layer.number = std::filesystem::path(layer.path).stem();
  }
  std::ranges::sort(side, {}, [](const RecordedLayer& layer) { return numeric_sort_key(layer.number); });
  for (size_t i = 1; i < side.size(); ++i) {
    if (side[i].number == side[i - 1].number || side[i].tokens != side[0].tokens) {
      throw bad_input("{} and {} are of one layer, or of different tokens: give each run a folder of its own",
                      side[i - 1].path, side[i].path);
    }
  }
  return side;
}

// A dump takes its shape from the other side, so the one that knows more is read first.
std::array<RecordedSide, 2> read_sides(const std::vector<GivenSide>& given, DumpShape hint) {
  if (given.size() == 1) {
    if (given[0].is_dump()) throw bad_input("{} is one side's ids: give the other side too", given[0].text);
    return {fixtures_of(given[0], 0), fixtures_of(given[0], 1)};
  }
  std::array<std::optional<IdDump>, 2> dumps;
  for (const size_t i : {0, 1}) {
    if (given[i].is_dump()) dumps.at(i).emplace(given[i].text);
  }
  const auto ignorance = [&](size_t i) { return !dumps.at(i) ? 0 : dumps.at(i)->is_flat() ? 2 : 1; };
  const size_t leader = ignorance(1) < ignorance(0) ? 1 : 0;
  std::array<RecordedSide, 2> sides;
  for (const size_t i : {leader, 1 - leader}) {
    sides.at(i) = dumps.at(i) ? dumps.at(i)->layers(hint) : fixtures_of(given[i]);
    hint.tokens = sides.at(i).front().tokens;
    if (hint.top_k == 0) hint.top_k = sides.at(i).front().top_k;
  }
  return sides;
}

DumpShape parse_dump_shape(const std::string& text) {
  if (text.empty()) return {};
  const std::vector<std::string> numbers = split(text, ',');
  const DumpShape shape{0, parse_integer(numbers.front()).value_or(0), parse_integer(numbers.back()).value_or(0)};
  if (numbers.size() != 2 || std::min(shape.layers, shape.top_k) < 1 || std::max(shape.layers, shape.top_k) > 1 << 20)
    throw bad_input("--dump-shape cannot be '{}': give the layers and k, as in 24,8", text);
  return shape;
}

std::vector<std::string> read_token_text(const std::string& path, int64_t tokens) {
  const Json list = Json::parse(read_text_file(path, max_token_text_bytes), nullptr, false);
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_string) || std::ssize(list) < tokens)
    throw bad_input("{} must be a JSON list with a string for each of the first side's {}", path,
                    counted(tokens, "token"));
  return list;
}

}  // namespace

ExitCode RecordingsCommand::run(const std::string& command) const {
  if (sides.empty() || sides.size() > 2)
    throw bad_input("give two recordings, each as a fixture, a folder of them or a dump of ids, perhaps with :NAME");
  const std::vector<GivenSide> given(sides.begin(), sides.end());
  const auto [first, second] = read_sides(given, parse_dump_shape(dump_shape));
  const std::vector<std::string> texts =
      token_text_path.empty() ? std::vector<std::string>() : read_token_text(token_text_path, first.front().tokens);
  ExportOptions{.svg_folder = svg_folder}.require_folder_usable();
  const std::string picture_path = svg_folder.empty() ? "" : std::filesystem::path(svg_folder) / "flips.svg";
  std::vector<std::string> inputs = list_fixture_files({given.front().path, given.back().path});
  inputs.push_back(token_text_path);
  require_new_outputs({json_path, markdown_path, picture_path}, inputs);

  Disagreement found = compare_sides(first, second);
  found.command = command;
  for (RecordingComparison& layer : found.layers) {
    for (RouteFlip& flip : layer.flips) flip.text = texts.empty() ? "" : texts.at(flip.token);
  }
  const Document report = recordings_report(found);
  Delivery delivery;
  delivery.file(json_path, [&] { return to_json_text(found); });
  delivery.file(markdown_path, [&] { return to_markdown(report); });
  if (found.tokens_flipped > 0) delivery.file(picture_path, [&] { return flips_picture(found); });
  if (found.tokens_flipped == 0 && !picture_path.empty()) tell("note: no token flips, so there is nothing to draw");
  delivery.print(report);
  delivery.finish();
  // Zeros are no routes: a script must not take that for a comparison.
  return found.layers.empty() ? ExitCode::bad_input : found.is_none() ? ExitCode::ok : ExitCode::check_failed;
}

}  // namespace routerlab::cli
