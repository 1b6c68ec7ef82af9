// The connection between the command of rank 0 and that of another rank on the same machine (docs/ranks.md).
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "runtime/client/process.h"

namespace routerlab {

// This process among those that torchrun started.
struct RankPlace {
  int rank = 0;
  int ranks = 1;
  int local_rank = 0;
  std::string job;  // unlike that of any other job on this machine

  // Nothing without torchrun's variables. Throws bad_input for unsound ones, and for ranks on several machines.
  static std::optional<RankPlace> of_this_process();
  // A Python worker whose first GPU is that of `local_rank`.
  Program worker() const;
};

// An open file or socket, which is closed with this.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_ = -1;
};

// Rank 0 gives the orders. Each but the last is answered with a note of its own kind.
enum class Order : char {
  beat,   // either side is alive
  hello,  // from the other side, first: its rank
  roll_call,
  start_worker,  // the answer brings the worker's socket
  stop_worker,   // the answer says how it ended
  prepare_to_exit,
  exit  // with this code
};

struct Note {
  Order order = Order::beat;
  std::string text;
  Descriptor socket;
};

// The message goes on from "its command".
struct LinkLost : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class RankLink {
 public:
  // For any rank but 0. Throws machine_unable if rank 0 does not turn up.
  static RankLink connect(const RankPlace& place, double timeout_seconds);
  // For rank 0.
  static Descriptor listen(const RankPlace& place);
  // Nothing if no process of this user came in time.
  static std::optional<RankLink> accept(const Descriptor& listener, double timeout_seconds);

  // A peer that has gone shows in `receive`.
  void send(Order order, const std::string& text = {}, int socket = -1) const;
  // Sends beats while it waits. Throws LinkLost if the peer has ended, or sends none for the whole time-out.
  Note receive();
  // A peer that was found silent would never end by itself.
  void end_silent_peer() const;

 private:
  RankLink(Descriptor socket, double timeout_seconds);

  Descriptor socket_;
  double timeout_seconds_;
  bool is_silent_ = false;
};

}  // namespace routerlab
