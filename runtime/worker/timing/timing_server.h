// Answers TimingClient's requests, and holds what it has built for them.
#pragma once

#include <functional>

#include "runtime/worker/open_tiers.h"

namespace routerlab {

struct Message;

class TimingServer {
 public:
  TimingServer(OpenTiers& tiers, std::function<ResidentFixture&(Device)> resident);
  ~TimingServer();
  TimingServer(const TimingServer&) = delete;
  TimingServer& operator=(const TimingServer&) = delete;

  Message answer(const Message& request);
  // Before the fixture and the tiers' states are freed.
  void forget_fixture();

 private:
  struct Held;

  OpenTiers& tiers_;
  std::function<ResidentFixture&(Device)> resident_;
  std::unique_ptr<Held> held_;
};

}  // namespace routerlab
