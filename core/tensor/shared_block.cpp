#include "core/tensor/shared_block.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>

#include "core/support/error.h"

namespace routerlab {
namespace {

Error cannot_share(int descriptor, int64_t size) {
  const std::string cause = std::strerror(errno);
  close(descriptor);
  return machine_unable("cannot share {} MB of memory with the worker: {}", size >> 20, cause);
}

}  // namespace

SharedBlock::SharedBlock(int descriptor, int64_t size, bool is_maker)
    : descriptor_(descriptor), size_(size), is_maker_(is_maker) {
  void* memory = mmap(nullptr, size + 1, is_maker ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, descriptor, 0);
  if (memory == MAP_FAILED) throw cannot_share(descriptor, size);
  data_ = static_cast<std::byte*>(memory);
}

SharedBlock::~SharedBlock() {
  if (is_maker_) data_[size_] = std::byte{1};
  munmap(data_, size_ + 1);
  close(descriptor_);
}

std::shared_ptr<SharedBlock> SharedBlock::make(int64_t size) {
  const int descriptor = memfd_create("routerlab", MFD_CLOEXEC);
  if (descriptor < 0 || ftruncate(descriptor, size + 1) != 0) throw cannot_share(descriptor, size);
  return std::make_shared<SharedBlock>(descriptor, size, true);
}

std::shared_ptr<SharedBlock> SharedBlock::open(int descriptor) {
  static std::mutex turn;
  static std::map<ino_t, std::weak_ptr<SharedBlock>> opened;
  struct stat status {};
  if (fstat(descriptor, &status) != 0) throw cannot_share(descriptor, 0);
  const std::lock_guard lock(turn);
  std::erase_if(opened, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<SharedBlock> block = opened[status.st_ino].lock();
  if (block) {
    close(descriptor);
  } else {
    opened[status.st_ino] = block = std::make_shared<SharedBlock>(descriptor, status.st_size - 1, false);
  }
  return block;
}

}  // namespace routerlab
