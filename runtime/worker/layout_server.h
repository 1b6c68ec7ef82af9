// Answers LayoutClient's requests, and holds the tiers and timers that they made.
#pragma once

#include <memory>

namespace routerlab {

struct Message;

class LayoutServer {
 public:
  LayoutServer();
  ~LayoutServer();
  LayoutServer(const LayoutServer&) = delete;
  LayoutServer& operator=(const LayoutServer&) = delete;

  Message answer(const Message& request);

 private:
  struct Held;
  std::unique_ptr<Held> held_;
};

}  // namespace routerlab
