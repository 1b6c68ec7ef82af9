// Starting other programs.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

namespace routerlab {

using Variables = std::map<std::string, std::string>;

struct Program {
  std::vector<std::string> arguments;  // the first is looked up on PATH
  Variables variables;                 // beyond those inherited
};

// `python3 -m module`, or ROUTERLAB_PYTHON, with our package on its path.
Program python_module(const std::string& module);

// Returns only if the program cannot be started, with the cause.
std::string replace_this_process(const Program& program);

// For a signal handler: kills every ChildProcess, with all that it has started.
void kill_child_processes() noexcept;

// A program that gets one end of a socket as its last argument. It dies with this process, and prints to stderr only.
class ChildProcess {
 public:
  explicit ChildProcess(Program program);
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  int socket() const { return socket_; }

  // Gives it a moment to end by itself, kills what is left, and says how it ended.
  std::string finish(double patience_seconds);

 private:
  pid_t pid_ = -1;
  int socket_ = -1;
};

}  // namespace routerlab
