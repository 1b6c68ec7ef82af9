// Errors that end a command. A message names the cause and, where there is one, the fix.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace routerlab {

enum class ExitCode { ok = 0, check_failed = 1, bad_input = 2, machine_unable = 3 };

class Error : public std::runtime_error {
 public:
  Error(ExitCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ExitCode code() const { return code_; }

 private:
  ExitCode code_;
};

template <class... Arguments>
Error bad_input(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  return {ExitCode::bad_input, fmt::format(format, std::forward<Arguments>(arguments)...)};
}

template <class... Arguments>
Error machine_unable(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  return {ExitCode::machine_unable, fmt::format(format, std::forward<Arguments>(arguments)...)};
}

}  // namespace routerlab
