// What a long run is doing, on stderr.
#pragma once

#include <string_view>

namespace routerlab {

// One line that rewrites itself on a terminal. Elsewhere, a line every few seconds.
void show_progress(std::string_view doing);
void clear_progress();

// Goes before every later line, to say how far the whole run is.
void set_progress_prefix(std::string_view prefix);

}  // namespace routerlab
