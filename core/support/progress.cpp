#include "core/support/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <mutex>

namespace routerlab {
namespace {

std::string line_prefix;

}  // namespace

void set_progress_prefix(std::string_view prefix) { line_prefix = prefix; }

void show_progress(std::string_view doing) {
  static std::mutex one_at_a_time;  // ranks are waited for in threads
  const std::lock_guard lock(one_at_a_time);
  using Clock = std::chrono::steady_clock;
  static Clock::time_point last_line = Clock::now();
  std::string line = fmt::format("{}{}", line_prefix, doing).substr(0, 76);
  std::replace_if(
      line.begin(), line.end(), [](unsigned char c) { return c < ' '; }, ' ');
  if (isatty(STDERR_FILENO) != 0) {
    std::fputs(("\r\033[K" + line + "\r").c_str(), stderr);
  } else if (Clock::now() - last_line > std::chrono::seconds(10)) {
    tell("{}", line);
    last_line = Clock::now();
  }
}

void clear_progress() {
  if (isatty(STDERR_FILENO) != 0) std::fputs("\r\033[K", stderr);
}

}  // namespace routerlab
