#include "runtime/client/ranks/commands.h"

#include <sys/socket.h>

#include <csignal>

#include "core/support/progress.h"
#include "core/support/text.h"
#include "runtime/client/ranks/blame.h"

namespace routerlab {

void OtherCommands::gather(const RankPlace& place, double timeout_seconds) {
  const Descriptor listener = RankLink::listen(place);
  std::vector<int64_t> missing;
  for (int rank = 1; rank < place.ranks; ++rank) missing.push_back(rank);
  while (!missing.empty()) {
    std::optional<RankLink> link = RankLink::accept(listener, timeout_seconds);
    if (!link) {
      throw machine_unable("{} did not turn up in {:g} s: every rank must run the same command", ranks_text(missing),
                           timeout_seconds);
    }
    int64_t rank = 0;
    try {
      rank = parse_integer(link->receive().text).value_or(0);
    } catch (const LinkLost&) {
      link->end_silent_peer();
      continue;
    }
    if (std::erase(missing, rank) == 0) throw bad_input("two processes have RANK {}: start them with torchrun", rank);
    others_[rank].link = std::move(link);
    others_[rank].is_present = true;
    others_[rank].watcher = std::thread(&OtherCommands::watch, this, static_cast<int>(rank));
  }
}

void OtherCommands::watch(int rank) {
  Other& other = others_[rank];
  try {
    for (;;) {
      Note note = other.link->receive();
      const std::lock_guard lock(mutex_);
      other.answer = std::move(note);
      changed_.notify_all();
    }
  } catch (const LinkLost& lost) {
    const std::lock_guard lock(mutex_);
    other.is_present = false;
    changed_.notify_all();
    if (dismissed_ || !loss_.empty()) return;
    // Torchrun is about to end the ranks that are left, and the report is still to be written.
    std::signal(SIGTERM, SIG_IGN);
    loss_ = fmt::format("rank {} is lost: its command {}", rank, lost.what());
    tell("error: {}", loss_);
    for (const int socket : sockets_to_cut_) shutdown(socket, SHUT_RDWR);
  }
}

std::vector<Note> OtherCommands::ask(Order order, const std::string& text) {
  std::unique_lock lock(mutex_);
  for (Other& other : others_) {
    other.answer.reset();
    if (other.is_present) other.link->send(order, text);
  }
  std::vector<Note> answers;
  for (Other& other : others_) {
    changed_.wait(lock, [&] { return other.answer || !other.is_present; });
    answers.push_back(std::move(other.answer).value_or(Note()));
  }
  return answers;
}

std::string OtherCommands::loss() const {
  const std::lock_guard lock(mutex_);
  return loss_;
}

void OtherCommands::cut_at_a_loss(std::vector<int> sockets) {
  const std::lock_guard lock(mutex_);
  sockets_to_cut_ = std::move(sockets);
}

ExitCode OtherCommands::dismiss(ExitCode code) {
  std::signal(SIGTERM, SIG_IGN);
  ask(Order::prepare_to_exit);
  {
    const std::lock_guard lock(mutex_);
    dismissed_ = true;
    if (code == ExitCode::ok && !loss_.empty()) code = ExitCode::machine_unable;
    for (const Other& other : others_) {
      if (other.is_present) other.link->send(Order::exit, std::to_string(static_cast<int>(code)));
    }
  }
  for (Other& other : others_) {
    if (!other.link) continue;
    other.watcher.join();
    other.link->end_silent_peer();
  }
  return code;
}

}  // namespace routerlab
