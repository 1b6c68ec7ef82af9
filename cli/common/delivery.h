// Hands over all that a command has made. An output that fails costs none of the others.
#pragma once

#include <functional>

#include "core/support/error.h"
#include "reports/print/document.h"

namespace routerlab::cli {

class Delivery {
 public:
  void attempt(const std::function<void()>& write);
  // An empty path was not asked for.
  void file(const std::string& path, const std::function<std::string()>& text);
  // On stdout. Call it after the files, since its reader may be slow.
  void print(const std::string& text);
  void print(const Document& report) { print(to_terminal(report, stdout_takes_colour())); }

  // An error that must wait until the outputs are out.
  void fail(const Error& error);
  // Throws one error that names all that failed.
  void finish() const;

 private:
  std::vector<std::string> failures_;
  ExitCode code_ = ExitCode::bad_input;
};

}  // namespace routerlab::cli
