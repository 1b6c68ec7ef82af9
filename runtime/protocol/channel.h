// Messages between a command and its worker: JSON, followed by the bytes of any matrices. A shared matrix goes as a
// file descriptor.
#pragma once

#include <chrono>

#include "core/results/json.h"
#include "core/tensor/matrix.h"

namespace routerlab {

struct Message {
  Json fields;
  std::vector<Matrix> matrices;
};

struct ChannelClosed : std::runtime_error {
  ChannelClosed() : std::runtime_error("the other side closed the connection") {}
};

struct ChannelTimeout : std::runtime_error {
  ChannelTimeout() : std::runtime_error("the other side did not answer") {}
};

void send_message(int socket, const Json& fields, const std::vector<const Matrix*>& matrices = {});

// Waits for ever unless given a timeout.
Message receive_message(int socket, std::optional<std::chrono::duration<double>> timeout = std::nullopt);

}  // namespace routerlab
