#include "runtime/protocol/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <climits>

namespace routerlab {
namespace {

void send_bytes(int socket, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) throw ChannelClosed();
    bytes = bytes.subspan(std::max<ssize_t>(sent, 0));
  }
}

void receive_bytes(int socket, std::span<std::byte> bytes, int timeout_ms) {
  while (!bytes.empty()) {
    pollfd readable{socket, POLLIN, 0};
    const int ready = poll(&readable, 1, timeout_ms);
    if (ready == 0) throw ChannelTimeout();
    const ssize_t received = ready < 0 ? -1 : recv(socket, bytes.data(), bytes.size(), 0);
    if (received == 0 || (received < 0 && errno != EINTR)) throw ChannelClosed();
    bytes = bytes.subspan(std::max<ssize_t>(received, 0));
  }
}

}  // namespace

void send_message(int socket, const Json& fields, const std::vector<const Matrix*>& matrices) {
  Json shapes = Json::array();
  for (const Matrix* matrix : matrices) shapes.push_back({matrix->dtype(), matrix->rows(), matrix->columns()});
  // MessagePack passes paths that are not UTF-8 through unchanged.
  const std::vector<uint8_t> head = Json::to_msgpack(Json::array({fields, shapes}));
  const auto length = static_cast<uint32_t>(head.size());
  send_bytes(socket, std::as_bytes(std::span(&length, 1)));
  send_bytes(socket, std::as_bytes(std::span(head)));
  for (const Matrix* matrix : matrices) send_bytes(socket, matrix->bytes());
}

Message receive_message(int socket, std::optional<std::chrono::duration<double>> timeout) {
  const int timeout_ms = timeout ? static_cast<int>(std::min<double>(timeout->count() * 1000, INT_MAX)) : -1;
  uint32_t length = 0;
  receive_bytes(socket, std::as_writable_bytes(std::span(&length, 1)), timeout_ms);
  std::vector<uint8_t> head(length);
  receive_bytes(socket, std::as_writable_bytes(std::span(head)), timeout_ms);
  const Json parsed = Json::from_msgpack(head, true, false);
  if (parsed.is_discarded()) throw ChannelClosed();
  Message message{parsed.at(0), {}};
  for (const Json& shape : parsed.at(1)) {
    message.matrices.emplace_back(shape.at(0).get<DType>(), shape.at(1).get<int64_t>(), shape.at(2).get<int64_t>());
    receive_bytes(socket, message.matrices.back().bytes(), timeout_ms);
  }
  return message;
}

}  // namespace routerlab
