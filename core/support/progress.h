// What a long run is doing, on stderr.
#pragma once

#include <fmt/core.h>

#include <string_view>

namespace routerlab {

// One line on stderr. If that is full or closed the line is lost, and the run goes on.
template <class... Arguments>
void tell(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  std::fputs((fmt::format(format, std::forward<Arguments>(arguments)...) + "\n").c_str(), stderr);
}

// One line that rewrites itself on a terminal. Elsewhere, a line every few seconds.
void show_progress(std::string_view doing);
void clear_progress();

// Goes before every later line, to say how far the whole run is.
void set_progress_prefix(std::string_view prefix);

}  // namespace routerlab
