#include "cli/report/pull_request/sibling.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "core/support/files.h"
#include "core/support/progress.h"
#include "core/support/text.h"

namespace routerlab::cli {
namespace {

struct Finished {
  int status;
  std::string json;
};

// Runs one of our commands, which dies with this one. Its JSON comes through a pipe, so Ctrl-C leaves no file.
Finished run_for_json(std::vector<std::string> words, bool shows_report) {
  const std::string program = (installation_root() / "bin" / words.front()).string();
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw machine_unable("cannot start {}: {}", program, std::strerror(errno));
  words.insert(words.end(), {"--json", fmt::format("/dev/fd/{}", ends[1])});
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const pid_t child = fork();
  if (child < 0) throw machine_unable("cannot start {}: {}", program, std::strerror(errno));
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(shows_report ? STDERR_FILENO : open("/dev/null", O_WRONLY), STDOUT_FILENO);
    fcntl(ends[1], F_SETFD, 0);
    execv(program.c_str(), arguments.data());
    _exit(static_cast<int>(ExitCode::machine_unable));
  }
  Finished finished{};
  // Not until the end of the pipe, which something that a tier started may hold open.
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  for (bool running = true; running;) {
    running = waitpid(child, &finished.status, WNOHANG) == 0;
    std::array<char, 65536> buffer{};
    for (ssize_t count = 0; (count = read(ends[0], buffer.data(), buffer.size())) > 0;)
      finished.json.append(buffer.data(), count);
    if (running) usleep(5000);
  }
  close(ends[0]);
  close(ends[1]);
  return finished;
}

}  // namespace

std::string command_line(std::vector<std::string> words) {
  std::ranges::transform(words, words.begin(), shell_quoted);
  return join(words, " ");
}

Results run_sibling(const std::string& program, std::vector<std::string> words, Absence absence) {
  words.insert(words.begin(), program);
  tell("{}", command_line(words));
  const Finished finished = run_for_json(words, std::ranges::count(words, "--details") > 0);
  const auto code =
      WIFEXITED(finished.status) ? static_cast<ExitCode>(WEXITSTATUS(finished.status)) : ExitCode::machine_unable;
  if (finished.json.empty() || code == ExitCode::bad_input ||
      (code == ExitCode::machine_unable && absence == Absence::is_an_error)) {
    throw Error(code == ExitCode::bad_input ? code : ExitCode::machine_unable,
                program + " could not run, so there is no body");
  }
  return parse_results(finished.json, program + "'s output");
}

}  // namespace routerlab::cli
