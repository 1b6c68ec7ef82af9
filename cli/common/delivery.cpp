#include "cli/common/delivery.h"

#include "core/support/files.h"
#include "core/support/text.h"

namespace routerlab::cli {

void Delivery::attempt(const std::function<void()>& write) {
  try {
    write();
  } catch (const std::exception& error) {
    add_once(failures_, error.what());
  }
}

void Delivery::file(const std::string& path, const std::function<std::string()>& text) {
  if (!path.empty()) attempt([&] { write_text_file(path, text()); });
}

void Delivery::print(const std::string& text) {
  const bool written = std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
  // A reader such as head leaves when it has had enough.
  if (!written && errno != EPIPE) failures_.emplace_back(cannot_write("the results", errno).what());
}

void Delivery::fail(const Error& error) {
  failures_.emplace_back(error.what());
  code_ = error.code();
}

void Delivery::finish() const {
  if (!failures_.empty()) throw Error(code_, join(failures_, "\nerror: "));
}

}  // namespace routerlab::cli
