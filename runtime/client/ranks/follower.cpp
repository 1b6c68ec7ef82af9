#include "runtime/client/ranks/follower.h"

#include <csignal>

#include "core/support/progress.h"
#include "core/support/text.h"

namespace routerlab {

std::string stop_worker(std::optional<ChildProcess>& worker, double patience_seconds) {
  std::string end = worker ? worker->finish(patience_seconds) : "";
  worker.reset();
  return end;
}

ExitCode follow_rank_zero(const RankPlace& place, double timeout_seconds) {
  RankLink link = RankLink::connect(place, timeout_seconds);
  link.send(Order::hello, std::to_string(place.rank));
  std::optional<ChildProcess> worker;
  try {
    for (;;) {
      const Note note = link.receive();
      if (note.order == Order::exit) return static_cast<ExitCode>(parse_integer(note.text).value());
      // Torchrun ends the others as soon as one exits with a failure, and each must get to exit with the same code.
      if (note.order == Order::prepare_to_exit) std::signal(SIGTERM, SIG_IGN);
      if (note.order == Order::start_worker) {
        link.send(note.order, {}, worker.emplace(place.worker()).socket());
      } else if (note.order == Order::stop_worker) {
        link.send(note.order, stop_worker(worker, parse_number(note.text).value()));
      } else {
        link.send(note.order);
      }
    }
  } catch (const LinkLost& lost) {
    // Told first, since ending rank 0 makes torchrun end this process.
    tell("error: rank {} stops, because rank 0 is lost: its command {}", place.rank, lost.what());
    stop_worker(worker, 0);
    link.end_silent_peer();
    return ExitCode::machine_unable;
  }
}

}  // namespace routerlab
