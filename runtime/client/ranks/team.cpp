#include "runtime/client/ranks/team.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <future>

#include "core/support/files.h"
#include "core/support/progress.h"
#include "runtime/client/ranks/blame.h"
#include "runtime/client/ranks/commands.h"
#include "runtime/client/ranks/follower.h"

namespace routerlab {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using Kind = RankOutcome::Kind;

// One rank's worker.
struct Member {
  Member(Descriptor given, double timeout_seconds)
      : socket(std::move(given)),
        client({.timeout_seconds = timeout_seconds,
                .caller = {fcntl(socket.number(), F_DUPFD_CLOEXEC, 0)},
                .caller_hosts_all = true}) {
    client.start();
  }

  bool is_dead() const {
    pollfd hung_up{socket.number(), 0, 0};
    return poll(&hung_up, 1, 0) > 0;
  }

  // Anything but a crash passes through.
  RankOutcome attempt(const std::function<void(WorkerClient&)>& work, Clock::time_point start) {
    const auto outcome = [&](Kind kind, const char* message) {
      return RankOutcome{kind, Seconds(Clock::now() - start).count(), message};
    };
    try {
      work(client);
      return outcome(Kind::returned, "");
    } catch (const TierHang& hang) {
      return outcome(Kind::hung, hang.what());
    } catch (const TierCrash& crash) {
      return outcome(is_dead() ? Kind::died : Kind::raised, crash.what());
    }
  }

  Descriptor socket;
  WorkerClient client;
};

class Team : public RankTeam {
 public:
  Team(RankPlace place, double timeout_seconds)
      : place_(std::move(place)), timeout_seconds_(timeout_seconds), others_(place_.ranks) {}

  void gather() { others_.gather(place_, timeout_seconds_); }

  ExitCode dismiss(ExitCode code) {
    stop_workers();
    return others_.dismiss(code);
  }

  int size() const override { return place_.ranks; }
  double timeout_seconds() const override { return timeout_seconds_; }

  std::string meeting_place() override {
    start_workers();
    return folder_->path() / "ranks";
  }

  void on_rank(int rank, const std::function<void(WorkerClient&)>& work) override {
    start_workers();
    std::vector<RankOutcome> outcomes(size());
    // No other rank can be to blame, however long it took.
    outcomes[rank] = members_.at(rank)->attempt(work, Clock::now());
    outcomes[rank].seconds = 0;
    if (outcomes[rank].kind != Kind::returned) fail(outcomes);
  }

  void together(const std::function<void(int, WorkerClient&)>& work) override {
    start_workers();
    others_.ask(Order::roll_call);
    require_every_command();
    const Clock::time_point start = Clock::now();
    std::vector<std::future<RankOutcome>> calls;
    calls.reserve(size());
    for (int rank = 0; rank < size(); ++rank) {
      calls.push_back(std::async(std::launch::async, [&, rank] {
        return members_[rank]->attempt([&](WorkerClient& worker) { work(rank, worker); }, start);
      }));
    }
    std::vector<RankOutcome> outcomes(size());
    const auto cut_short = [&] {
      for (const auto& member : members_) shutdown(member->socket.number(), SHUT_RDWR);
      calls.clear();
    };
    try {
      if (collect(calls, outcomes)) return;
    } catch (const std::exception&) {
      cut_short();
      stop_workers();
      require_every_command();
      throw;
    }
    cut_short();
    fail(outcomes);
  }

 private:
  // Returns whether all returned. After an early failure, the others get a moment to show that one of them caused it.
  // After a late one, they get the rest of the time-out to show that they do not hang.
  bool collect(std::vector<std::future<RankOutcome>>& calls, std::vector<RankOutcome>& outcomes) const {
    constexpr std::chrono::milliseconds glance{2};
    const Seconds patience(timeout_seconds_ * waiting_share);
    const auto count = [&](Kind kind) { return std::ranges::count(outcomes, kind, &RankOutcome::kind); };
    std::optional<Clock::time_point> first_failure;
    bool was_early = false;
    while (count(Kind::waiting) > 0) {
      if (first_failure && Clock::now() - *first_failure > (was_early ? Seconds(1) : patience)) break;
      for (int rank = 0; rank < size(); ++rank) {
        if (!calls[rank].valid() || calls[rank].wait_for(glance) != std::future_status::ready) continue;
        outcomes[rank] = calls[rank].get();
        if (outcomes[rank].kind == Kind::returned || first_failure) continue;
        first_failure = Clock::now();
        was_early = outcomes[rank].seconds < patience.count();
      }
    }
    // In the same words, whichever limit each ran into first.
    for (RankOutcome& outcome : outcomes) {
      if (outcome.kind == Kind::hung || (outcome.kind == Kind::waiting && !was_early))
        outcome = {Kind::hung, timeout_seconds_, fmt::format("no answer within --timeout {:g}", timeout_seconds_)};
    }
    return count(Kind::returned) == size();
  }

  [[noreturn]] void fail(std::vector<RankOutcome> outcomes) {
    const std::vector<std::string> ends = stop_workers();
    require_every_command();
    for (int rank = 0; rank < size(); ++rank) {
      // Only its own command can tell how a worker ended.
      std::string& message = outcomes[rank].message;
      if (outcomes[rank].kind == Kind::died)
        message = message.substr(0, message.rfind("the worker ")) + "its worker " + ends[rank];
    }
    throw TierCrash(blame(outcomes, timeout_seconds_));
  }

  void require_every_command() {
    if (others_.loss().empty()) return;
    stop_workers();
    throw TierCrash(others_.loss());
  }

  void start_workers() {
    require_every_command();
    if (!members_.empty()) return;
    show_progress("starting a worker on each rank");
    std::vector<Note> answers = others_.ask(Order::start_worker);
    answers[0].socket = Descriptor(fcntl(own_worker_.emplace(place_.worker()).socket(), F_DUPFD_CLOEXEC, 0));
    require_every_command();
    folder_.emplace();
    std::vector<int> sockets;
    for (Note& answer : answers) {
      sockets.push_back(answer.socket.number());
      members_.push_back(std::make_unique<Member>(std::move(answer.socket), timeout_seconds_));
    }
    others_.cut_at_a_loss(sockets);
    require_sound_workers();
  }

  void require_sound_workers() {
    std::vector<std::string> gpus(size());
    together([&](int rank, WorkerClient& worker) {
      try {
        gpus[rank] = worker.environment().gpu;
      } catch (const Error&) {
        throw machine_unable(
            "the worker of rank {} did not start under {}. Install Python 3.10 or newer with torch, or set "
            "ROUTERLAB_PYTHON",
            rank, place_.worker().arguments.front());
      }
    });
    const int64_t with_gpus = size() - std::ranges::count(gpus, "");
    if (with_gpus == 0 || with_gpus == size()) return;
    stop_workers();
    throw machine_unable(
        "each of the {} ranks needs a GPU of its own, and only {} got one: start fewer, or set "
        "CUDA_VISIBLE_DEVICES to nothing to run on the CPU",
        size(), with_gpus);
  }

  // Says how each ended. A worker may be stuck in a call that another has left, so none is waited for long.
  std::vector<std::string> stop_workers() {
    const double patience_seconds = std::min(1.0, timeout_seconds_ / 4);
    others_.cut_at_a_loss({});
    members_.clear();
    std::vector<std::string> ends;
    for (const Note& answer : others_.ask(Order::stop_worker, std::to_string(patience_seconds)))
      ends.push_back(answer.text);
    ends[0] = stop_worker(own_worker_, patience_seconds);
    folder_.reset();
    return ends;
  }

  RankPlace place_;
  double timeout_seconds_;
  OtherCommands others_;
  std::optional<TemporaryFolder> folder_;
  std::optional<ChildProcess> own_worker_;
  std::vector<std::unique_ptr<Member>> members_;  // by rank
};

std::unique_ptr<Team> team;

}  // namespace

std::optional<ExitCode> join_ranks(double timeout_seconds) {
  const std::optional<RankPlace> place = RankPlace::of_this_process();
  if (!place) return std::nullopt;
  if (place->rank > 0) return follow_rank_zero(*place, timeout_seconds);
  team = std::make_unique<Team>(*place, timeout_seconds);
  team->gather();
  return std::nullopt;
}

RankTeam* rank_team() { return team.get(); }

ExitCode dismiss_ranks(ExitCode code) { return team ? std::exchange(team, nullptr)->dismiss(code) : code; }

}  // namespace routerlab
