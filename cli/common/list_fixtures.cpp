#include "cli/common/list_fixtures.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "core/support/error.h"
#include "core/support/text.h"

namespace routerlab::cli {
namespace {

std::vector<std::string> files_in(const std::string& folder) {
  std::vector<std::string> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string extension = lower_case(entry->path().extension().string());
    // Hidden files are unfinished ones, or a Mac's metadata.
    const bool hidden = entry->path().filename().string().starts_with('.');
    if (!hidden && (extension == ".h5" || extension == ".hdf5")) files.push_back(entry->path().string());
  }
  if (error) throw bad_input("cannot list the folder {}: {}", folder, error.message());
  if (files.empty()) throw bad_input("the folder {} holds no .h5 or .hdf5 file: give one that does, or a file", folder);
  std::ranges::sort(files);
  return files;
}

}  // namespace

std::vector<std::string> list_fixture_files(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  std::set<std::filesystem::path> seen;
  for (const std::string& path : paths) {
    std::error_code error;
    for (const std::string& file : std::filesystem::is_directory(path, error) ? files_in(path) : std::vector{path}) {
      // The reader says what is wrong with a path that leads nowhere.
      const std::filesystem::path identity = std::filesystem::canonical(file, error);
      if (error || seen.insert(identity).second) files.push_back(file);
    }
  }
  return files;
}

std::string numeric_sort_key(std::string_view text) {
  constexpr std::string_view digits = "0123456789";
  constexpr size_t width = 20;
  std::string key;
  while (!text.empty()) {
    const size_t run = std::min(text.find_first_not_of(digits), text.size());
    if (run > 0 && run < width) key.append(width - run, '0');
    key += text.substr(0, std::max<size_t>(run, 1));
    text.remove_prefix(std::max<size_t>(run, 1));
  }
  return key;
}

}  // namespace routerlab::cli
