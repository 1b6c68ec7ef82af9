#include "runtime/client/ranks/link.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstring>
#include <thread>

#include "core/model/expert_placement.h"
#include "core/support/content_hash.h"
#include "core/support/error.h"
#include "core/support/text.h"

namespace routerlab {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds beat_interval{50};

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int number_in(const char* name, int lowest, int highest) {
  const int64_t number = parse_integer(variable(name)).value_or(-1);
  if (number >= lowest && number <= highest) return static_cast<int>(number);
  throw bad_input("{} is '{}', not a number from {} to {}: start the ranks with torchrun, or unset RANK", name,
                  variable(name), lowest, highest);
}

// In Linux's abstract namespace, which leaves no file behind and cannot be reached from another machine.
struct Address {
  explicit Address(const RankPlace& place) {
    ContentHash job;
    job.add(place.job);
    fmt::format("routerlab-{}-{}", geteuid(), job.hex()).copy(name.sun_path + 1, sizeof name.sun_path - 1);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&name); }

  sockaddr_un name{.sun_family = AF_UNIX};
};

Descriptor new_socket() { return Descriptor(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)); }

ucred peer_of(const Descriptor& socket) {
  ucred peer{.uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof peer;
  getsockopt(socket.number(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

// One message, with room for a socket.
struct Packet {
  explicit Packet(std::string text) : bytes(std::move(text)) {}
  Packet(const Packet&) = delete;
  Packet& operator=(const Packet&) = delete;

  std::string bytes;
  iovec piece{bytes.data(), bytes.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &piece, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

}  // namespace

std::optional<RankPlace> RankPlace::of_this_process() {
  if (variable("RANK").empty() || variable("LOCAL_WORLD_SIZE").empty()) return std::nullopt;
  const int ranks = number_in("WORLD_SIZE", 1, max_ranks);
  if (const int here = number_in("LOCAL_WORLD_SIZE", 1, ranks); here < ranks)
    throw bad_input("only {} of the {} ranks are on this machine, and all must be: use --nnodes 1", here, ranks);
  return RankPlace{number_in("RANK", 0, ranks - 1), ranks, number_in("LOCAL_RANK", 0, ranks - 1),
                   variable("MASTER_ADDR") + ":" + variable("MASTER_PORT")};
}

// The other ranks' GPUs stay visible behind its own, since kernels that write to their memory need that.
Program RankPlace::worker() const {
  std::vector<std::string> gpus;
  if (const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES")) {
    gpus = split(chosen, ',');
  } else {
    for (int gpu = 0; gpu < ranks; ++gpu) gpus.push_back(std::to_string(gpu));
  }
  if (local_rank >= std::ssize(gpus)) gpus.clear();
  if (!gpus.empty()) std::ranges::rotate(gpus, gpus.begin() + local_rank);
  Program program = python_module("routerlab.worker");
  program.variables["CUDA_VISIBLE_DEVICES"] = join(gpus, ",");
  return program;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

RankLink::RankLink(Descriptor socket, double timeout_seconds)
    : socket_(std::move(socket)), timeout_seconds_(timeout_seconds) {
  const timeval limit{.tv_sec = static_cast<time_t>(timeout_seconds) + 1};
  setsockopt(socket_.number(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

RankLink RankLink::connect(const RankPlace& place, double timeout_seconds) {
  const Address address(place);
  const auto deadline = Clock::now() + std::chrono::duration<double>(timeout_seconds);
  for (; Clock::now() < deadline; std::this_thread::sleep_for(beat_interval)) {
    Descriptor socket = new_socket();
    if (::connect(socket.number(), address.get(), sizeof address.name) == 0 && peer_of(socket).uid == geteuid())
      return {std::move(socket), timeout_seconds};
  }
  throw machine_unable("rank 0 did not turn up in {:g} s: every rank must run the same command", timeout_seconds);
}

Descriptor RankLink::listen(const RankPlace& place) {
  const Address address(place);
  Descriptor listener = new_socket();
  if (bind(listener.number(), address.get(), sizeof address.name) == 0 && ::listen(listener.number(), place.ranks) == 0)
    return listener;
  throw machine_unable("rank 0 cannot listen for the others: {}. Give each job a MASTER_PORT of its own",
                       std::strerror(errno));
}

std::optional<RankLink> RankLink::accept(const Descriptor& listener, double timeout_seconds) {
  const int patience_ms = static_cast<int>(std::min<double>(timeout_seconds * 1000, INT_MAX));
  for (pollfd waiting{listener.number(), POLLIN, 0}; poll(&waiting, 1, patience_ms) > 0;) {
    Descriptor socket(accept4(listener.number(), nullptr, nullptr, SOCK_CLOEXEC));
    if (socket.number() < 0) throw machine_unable("rank 0 cannot take another rank: {}", std::strerror(errno));
    if (peer_of(socket).uid == geteuid()) return RankLink(std::move(socket), timeout_seconds);
  }
  return std::nullopt;
}

void RankLink::send(Order order, const std::string& text, int socket) const {
  Packet packet(static_cast<char>(order) + text);
  cmsghdr* control = CMSG_FIRSTHDR(&packet.header);
  *control = {.cmsg_len = CMSG_LEN(sizeof socket), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(CMSG_DATA(control), &socket, sizeof socket);
  if (socket < 0) packet.header.msg_controllen = 0;
  sendmsg(socket_.number(), &packet.header, MSG_NOSIGNAL | (order == Order::beat ? MSG_DONTWAIT : 0));
}

// Silence is counted in waits, not by the clock, so that a job which is suspended as a whole blames nobody.
Note RankLink::receive() {
  constexpr size_t longest_note = 1024;
  Clock::time_point last_beat;
  for (std::chrono::duration<double> silence{}; silence.count() < timeout_seconds_;) {
    if (Clock::now() - last_beat >= beat_interval) {
      send(Order::beat);
      last_beat = Clock::now();
    }
    if (pollfd waiting{socket_.number(), POLLIN, 0}; poll(&waiting, 1, beat_interval.count()) <= 0) {
      silence += beat_interval;
      continue;
    }
    silence = {};
    Packet packet(std::string(longest_note, '\0'));
    const ssize_t size = recvmsg(socket_.number(), &packet.header, MSG_CMSG_CLOEXEC);
    // A peer that left beats unread resets the connection, and its last notes follow that error.
    if (size < 0 && errno == ECONNRESET) continue;
    if (size <= 0) throw LinkLost("ended");
    int socket = -1;
    if (const cmsghdr* control = CMSG_FIRSTHDR(&packet.header)) memcpy(&socket, CMSG_DATA(control), sizeof socket);
    Note note{static_cast<Order>(packet.bytes[0]), packet.bytes.substr(1, size - 1), Descriptor(socket)};
    if (note.order != Order::beat) return note;
  }
  is_silent_ = true;
  throw LinkLost(fmt::format("gave no sign of life for {:g} s", timeout_seconds_));
}

void RankLink::end_silent_peer() const {
  // While the socket is open at both ends, the process id is still the peer's.
  pollfd hung_up{socket_.number(), 0, 0};
  const pid_t peer = peer_of(socket_).pid;
  if (is_silent_ && peer > 0 && peer != getpid() && poll(&hung_up, 1, 0) == 0) kill(peer, SIGKILL);
}

}  // namespace routerlab
