#include "runtime/worker/opening.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <fstream>

#include "core/support/content_hash.h"
#include "runtime/worker/host.h"

namespace routerlab {
namespace {

namespace fs = std::filesystem;

fs::path working_folder;
std::vector<fs::path> hosted_files;

std::vector<fs::path> loaded_libraries() {
  std::vector<fs::path> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* list) {
        static_cast<std::vector<fs::path>*>(list)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

std::string hash_of(const fs::path& path) {
  ContentHash hash;
  std::string piece(size_t{1} << 20, '\0');
  for (std::ifstream file(path, std::ios::binary); file;)
    hash.add(std::string_view(piece).substr(0, file.read(piece.data(), std::ssize(piece)).gcount()));
  return hash.hex();
}

// Installed packages go by their versions.
bool is_users_own(const fs::path& relative) {
  return !relative.empty() && std::ranges::none_of(relative, [](const fs::path& part) {
    return part == ".." || part == "site-packages" || part == "dist-packages";
  });
}

}  // namespace

void remember_working_folder() {
  std::error_code ignored;
  working_folder = fs::current_path(ignored);
}

Opening::Opening() : earlier_libraries_(loaded_libraries()) {
  std::error_code ignored;
  earlier_folder_ = fs::current_path(ignored);
  fs::current_path(working_folder, ignored);
  hosted_files.clear();
}

// A tier that moved as it loaded may rely on that.
Opening::~Opening() {
  std::error_code ignored;
  if (fs::current_path(ignored) == working_folder) fs::current_path(earlier_folder_, ignored);
}

TierFiles Opening::files(const fs::path& own) const {
  std::vector<fs::path> paths = hosted_files;
  std::ranges::copy_if(loaded_libraries(), std::back_inserter(paths),
                       [&](const fs::path& path) { return std::ranges::count(earlier_libraries_, path) == 0; });
  std::error_code ignored;
  const fs::path folder = fs::canonical(working_folder / own, ignored).parent_path();
  TierFiles files = {{own.filename(), hash_of(working_folder / own)}};
  for (const fs::path& path : paths) {
    const fs::path relative = fs::canonical(working_folder / path, ignored).lexically_relative(folder);
    if (is_users_own(relative) && !files.contains(relative)) files[relative] = hash_of(folder / relative);
  }
  return files;
}

TierFiles Opening::files() const { return hosted_files.empty() ? TierFiles{} : files(hosted_files.front()); }

TierFiles built_in_files() {
  static const TierFiles files = [] {
    Dl_info worker{};
    dladdr(&working_folder, &worker);
    return TierFiles{{std::string(built_in_file), hash_of(worker.dli_fname)}};
  }();
  return files;
}

}  // namespace routerlab

void rl_worker_note_file(const char* path) { routerlab::hosted_files.emplace_back(path); }
