#include "runtime/client/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>

#include "core/support/error.h"
#include "core/support/files.h"

namespace routerlab {
namespace {

constexpr int could_not_start = 127;

// Zero where free. A command has a worker, and at times a fresh one beside it.
std::atomic<pid_t> living_children[8];

void replace_child(pid_t old_pid, pid_t new_pid) {
  for (std::atomic<pid_t>& slot : living_children) {
    if (pid_t expected = old_pid; slot.compare_exchange_strong(expected, new_pid)) return;
  }
}

// Built ahead, because a forked child of a threaded process must not allocate.
class ExecArguments {
 public:
  explicit ExecArguments(const Program& program) : words_(program.arguments) {
    for (char** entry = environ; *entry != nullptr; ++entry) {
      if (!program.variables.contains(std::string(*entry, std::strcspn(*entry, "=")))) variables_.emplace_back(*entry);
    }
    for (const auto& [name, value] : program.variables) variables_.push_back(fmt::format("{}={}", name, value));
    for (std::string& word : words_) argv_.push_back(word.data());
    for (std::string& variable : variables_) envp_.push_back(variable.data());
    argv_.push_back(nullptr);
    envp_.push_back(nullptr);
  }

  void exec() const { execvpe(argv_[0], argv_.data(), envp_.data()); }

 private:
  std::vector<std::string> words_, variables_;
  std::vector<char*> argv_, envp_;
};

}  // namespace

Program python_module(const std::string& module) {
  const char* chosen = std::getenv("ROUTERLAB_PYTHON");
  const std::filesystem::path root = installation_root();
  Program program{{chosen != nullptr && *chosen != '\0' ? chosen : "python3", "-m", module},
                  {{"ROUTERLAB_ROOT", root.string()}}};
  const std::filesystem::path package = root / "share/routerlab/python";
  if (std::filesystem::exists(package)) {
    const char* inherited = std::getenv("PYTHONPATH");
    program.variables["PYTHONPATH"] = package.string() + (inherited != nullptr ? std::string(":") + inherited : "");
  }
  return program;
}

std::string replace_this_process(const Program& program) {
  ExecArguments(program).exec();
  return std::strerror(errno);
}

void kill_child_processes() noexcept {
  for (std::atomic<pid_t>& slot : living_children) {
    const pid_t pid = slot.exchange(0);
    if (pid == 0) continue;
    kill(-pid, SIGKILL);
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
  }
}

ChildProcess::ChildProcess(Program program) {
  int ends[2] = {-1, -1};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    throw machine_unable("cannot make a socket for the worker: {}", std::strerror(errno));
  }
  program.arguments.push_back(std::to_string(ends[1]));
  const ExecArguments arguments(program);
  pid_ = fork();
  if (pid_ == 0) {
    // In a session of its own, Ctrl-C reaches only the command, and one signal ends the compilers that it starts.
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    std::signal(SIGPIPE, SIG_IGN);  // a tier that prints has not crashed because the log's reader has gone
    fcntl(ends[1], F_SETFD, 0);
    arguments.exec();
    _exit(could_not_start);
  }
  const int fork_error = errno;
  close(ends[1]);
  if (pid_ < 0) {
    close(ends[0]);
    throw machine_unable("cannot start the worker: {}", std::strerror(fork_error));
  }
  socket_ = ends[0];
  replace_child(0, pid_);
}

ChildProcess::~ChildProcess() { finish(5); }

std::string ChildProcess::finish(double patience_seconds) {
  if (pid_ < 0) return "ended";
  close(socket_);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(patience_seconds);
  // WNOWAIT keeps the process id ours until its whole group has been killed.
  siginfo_t end{};
  while (waitid(P_PID, pid_, &end, WEXITED | WNOHANG | WNOWAIT) == 0 && end.si_pid == 0 &&
         std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  replace_child(pid_, 0);
  int status = 0;
  waitpid(std::exchange(pid_, -1), &status, 0);
  if (WIFSIGNALED(status))
    return fmt::format("was killed by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  if (WEXITSTATUS(status) == could_not_start) return "could not be started";
  return fmt::format("exited with status {}", WEXITSTATUS(status));
}

}  // namespace routerlab
