#include "runtime/plugins/plugin_library.h"

#include <dlfcn.h>

#include <filesystem>

#include "core/support/error.h"
#include "core/support/text.h"

namespace routerlab {

void* plugin_entry(const std::string& path, const char* function, const char* header) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored))
    throw bad_input("there is no file {}: build the plug-in first", path);
  // It stays loaded: its copy of the CUDA runtime has exit handlers.
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw bad_input("cannot load {}: {}", path, dlerror());
  void* entry = dlsym(library, function);
  if (entry != nullptr) return entry;
  if (dlsym(library, "rl_describe_layout") != nullptr) {
    throw bad_input(
        "{} was built for layout_plugin.h, which routerlab/stage.h has replaced: rename rl_describe_layout to "
        "rl_describe_stage, and find each table with rl_tensor_named. CHANGELOG.md has the steps",
        path);
  }
  if (dlsym(library, "rl_describe_stage") != nullptr)
    throw bad_input("{} is not a router: name its stage with --stage", path);
  throw bad_input("{} exports no {}: include {} and define it", path, function, header);
}

std::map<std::string, std::string> parse_pairs(const char* text, char separator) {
  std::map<std::string, std::string> pairs;
  for (const std::string& entry : split(text != nullptr ? text : "", separator)) {
    const size_t equals = entry.find('=');
    const std::string key(trimmed(entry.substr(0, equals)));
    if (!key.empty()) pairs[key] = equals == std::string::npos ? "" : trimmed(entry.substr(equals + 1));
  }
  return pairs;
}

}  // namespace routerlab
