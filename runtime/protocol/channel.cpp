#include "runtime/protocol/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <climits>

#include "core/tensor/shared_block.h"

namespace routerlab {
namespace {

void send_bytes(int socket, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) throw ChannelClosed();
    bytes = bytes.subspan(std::max<ssize_t>(sent, 0));
  }
}

// Returns how many bytes `receive` got, which is none after a signal.
template <class Receive>
size_t when_readable(int socket, int timeout_ms, Receive receive) {
  pollfd readable{socket, POLLIN, 0};
  const int ready = poll(&readable, 1, timeout_ms);
  if (ready == 0) throw ChannelTimeout();
  const ssize_t received = ready < 0 ? -1 : receive();
  if (received == 0 || (received < 0 && errno != EINTR)) throw ChannelClosed();
  return std::max<ssize_t>(received, 0);
}

void receive_bytes(int socket, std::span<std::byte> bytes, int timeout_ms) {
  while (!bytes.empty())
    bytes =
        bytes.subspan(when_readable(socket, timeout_ms, [&] { return recv(socket, bytes.data(), bytes.size(), 0); }));
}

// A descriptor travels beside one byte.
struct Parcel {
  char byte = 0;
  iovec contents{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
  msghdr message{.msg_iov = &contents, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
};

void send_block(int socket, const SharedBlock& block) {
  Parcel parcel;
  const int descriptor = block.descriptor();
  const cmsghdr header{.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(parcel.control, &header, sizeof header);
  memcpy(parcel.control + CMSG_LEN(0), &descriptor, sizeof descriptor);
  while (sendmsg(socket, &parcel.message, MSG_NOSIGNAL) < 0) {
    if (errno != EINTR) throw ChannelClosed();
  }
}

std::shared_ptr<SharedBlock> receive_block(int socket, int timeout_ms) {
  Parcel parcel;
  while (when_readable(socket, timeout_ms, [&] { return recvmsg(socket, &parcel.message, MSG_CMSG_CLOEXEC); }) == 0) {
  }
  int descriptor = -1;
  if (parcel.message.msg_controllen > 0) memcpy(&descriptor, parcel.control + CMSG_LEN(0), sizeof descriptor);
  return SharedBlock::open(descriptor);
}

}  // namespace

void send_message(int socket, const Json& fields, const std::vector<const Matrix*>& matrices) {
  Json shapes = Json::array();
  for (const Matrix* matrix : matrices) {
    shapes.push_back({matrix->dtype(), matrix->rows(), matrix->columns()});
    if (matrix->block()) shapes.back().push_back(matrix->bytes().data() - matrix->block()->data());
  }
  // MessagePack passes paths that are not UTF-8 through unchanged.
  const std::vector<uint8_t> head = Json::to_msgpack(Json::array({fields, shapes}));
  const auto length = static_cast<uint32_t>(head.size());
  send_bytes(socket, std::as_bytes(std::span(&length, 1)));
  send_bytes(socket, std::as_bytes(std::span(head)));
  for (const Matrix* matrix : matrices)
    matrix->block() ? send_block(socket, *matrix->block()) : send_bytes(socket, matrix->bytes());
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
    const auto dtype = shape.at(0).get<DType>();
    const int64_t rows = shape.at(1), columns = shape.at(2);
    if (shape.size() > 3) {
      message.matrices.push_back(Matrix::within(receive_block(socket, timeout_ms), shape.at(3), dtype, rows, columns));
    } else {
      receive_bytes(socket, message.matrices.emplace_back(dtype, rows, columns).bytes(), timeout_ms);
    }
  }
  return message;
}

}  // namespace routerlab
