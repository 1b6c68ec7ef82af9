// How the library refuses a call. It does without fmt, so that it needs nothing but CUDA and OpenMP.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace routerlab::library {

template <class... Pieces>
void require(bool holds, Pieces... message) {
  if (holds) return;
  std::ostringstream text;
  (text << ... << message);
  throw std::invalid_argument(text.str());
}

inline void require_within(const char* name, int64_t value, int64_t least, int64_t most) {
  require(value >= least && value <= most, name, " is ", value, ": it must be from ", least, " to ", most);
}

// What a function of the C interface returns.
template <class Work>
const char* message_of(Work work) {
  thread_local std::string message;
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

}  // namespace routerlab::library
