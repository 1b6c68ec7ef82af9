#include "cli/common/main.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "core/support/files.h"
#include "core/support/progress.h"
#include "core/support/text.h"
#include "runtime/client/process.h"
#include "runtime/client/ranks/team.h"
#include "stages/stage.h"

namespace routerlab::cli {
namespace {

extern "C" void stop_cleanly(int signal_number) {
  discard_unfinished_file();
  kill_child_processes();
  discard_temporary_folder();
  std::signal(signal_number, SIG_DFL);
  std::raise(signal_number);
}

// Unlike SIG_IGN, a handler does not pass to the programs that a command starts.
extern "C" void let_the_write_fail(int /*signal_number*/) {}

// Or the first files that the command opens would take their numbers, and receive its messages.
void fill_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
}

// As a script's unset variable leaves one. Taking the default instead would check something else than was meant.
void refuse_empty_values(const CLI::App& app) {
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& value : option->results()) {
      if (trimmed(value).empty()) throw bad_input("{} is empty: give a value, or leave it out", option->get_name());
    }
  }
  for (const CLI::App* subcommand : app.get_subcommands()) refuse_empty_values(*subcommand);
}

int report(const std::string& message, ExitCode code) {
  tell("error: {}", message);
  return static_cast<int>(code);
}

int parse_and_run(CLI::App& app, int argc, char** argv, const std::function<ExitCode(const std::string&)>& work) {
  std::vector<std::string> words = {app.get_name()};
  for (int i = 1; i < argc; ++i) words.push_back(shell_quoted(argv[i]));
  try {
    app.set_version_flag("--version", "routerlab " ROUTERLAB_VERSION);
    app.parse(argc, argv);
    refuse_empty_values(app);
    const ExitCode code = work(join(words, " "));
    if (std::fflush(stdout) != 0 && errno != EPIPE) throw cannot_write("the results", errno);
    return static_cast<int>(code);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::Error& error) {
    std::string command = app.get_name();
    for (const CLI::App* subcommand : app.get_subcommands()) command += " " + subcommand->get_name();
    return report(fmt::format("{}. See {} --help", error.what(), command), ExitCode::bad_input);
  } catch (const Error& error) {
    return report(error.what(), error.code());
  } catch (const std::bad_alloc&) {
    return report("out of memory: use fewer tokens or smaller batch sizes", ExitCode::machine_unable);
  } catch (const std::exception& error) {
    return report(error.what(), ExitCode::machine_unable);
  }
}

}  // namespace

int run_command(CLI::App& app, int argc, char** argv, const std::function<ExitCode(const std::string&)>& work) {
  for (const int signal_number : {SIGINT, SIGTERM, SIGHUP}) {
    // Under nohup, or in a shell's background, a signal arrives ignored and must stay so.
    if (std::signal(signal_number, stop_cleanly) == SIG_IGN) std::signal(signal_number, SIG_IGN);
  }
  for (const int signal_number : {SIGPIPE, SIGXFSZ}) std::signal(signal_number, let_the_write_fail);
  fill_closed_streams();
  all_stages();
  return static_cast<int>(dismiss_ranks(static_cast<ExitCode>(parse_and_run(app, argc, argv, work))));
}

}  // namespace routerlab::cli
