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
  if (entry == nullptr) throw bad_input("{} exports no {}: include {} and define it", path, function, header);
  return entry;
}

void require_known_version(const std::string& target, int version, int ours) {
  if (version <= ours) return;
  throw bad_input("{} was built for version {} of the C interface, and this routerlab has {}: upgrade routerlab",
                  target, version, ours);
}

std::map<std::string, std::string> parse_versions(const char* text) {
  std::map<std::string, std::string> versions;
  for (const std::string& entry : split(text != nullptr ? text : "", ',')) {
    const size_t equals = entry.find('=');
    if (equals != std::string::npos) versions[std::string(trimmed(entry.substr(0, equals)))] = entry.substr(equals + 1);
  }
  return versions;
}

}  // namespace routerlab
