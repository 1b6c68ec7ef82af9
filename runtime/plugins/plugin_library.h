// What loading any kind of plug-in involves. Failures are thrown as bad_input.
#pragma once

#include <cstddef>
#include <map>
#include <string>

namespace routerlab {

// The address of the function that `header` declares.
void* plugin_entry(const std::string& path, const char* function, const char* header);

// A plug-in built for a later version may set members that this one lacks, before its version can be read.
template <class Description>
struct WithRoomToGrow {
  Description tier;
  std::byte room[1024];
};

void require_known_version(const std::string& target, int version, int ours);

// "mylib=1.2,other=3", or null.
std::map<std::string, std::string> parse_versions(const char* text);

}  // namespace routerlab
