// Memory that a command fills once, and that its workers then map instead of being sent it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace routerlab {

class SharedBlock {
 public:
  // Of zeros. Throws machine_unable.
  static std::shared_ptr<SharedBlock> make(int64_t size);
  // Another process's, for reading. It takes over the descriptor, and gives the same object for the same memory.
  static std::shared_ptr<SharedBlock> open(int descriptor);

  SharedBlock(int descriptor, int64_t size, bool is_maker);
  ~SharedBlock();
  SharedBlock(const SharedBlock&) = delete;
  SharedBlock& operator=(const SharedBlock&) = delete;

  int descriptor() const { return descriptor_; }
  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }
  // Its maker has let go of it, so it will not be sent again.
  bool is_abandoned() const { return data_[size_] != std::byte{0}; }

 private:
  int descriptor_;
  int64_t size_;
  bool is_maker_;
  std::byte* data_;  // one byte more than size_
};

}  // namespace routerlab
