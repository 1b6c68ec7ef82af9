#include "runtime/worker/upload.h"

#include "core/tensor/shared_block.h"

namespace routerlab {

std::shared_ptr<Upload> Upload::of(Device device, const std::shared_ptr<SharedBlock>& block) {
  static std::map<std::pair<Device, const SharedBlock*>, std::weak_ptr<Upload>> all;
  std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Upload>& known = all[{device, block.get()}];
  std::shared_ptr<Upload> upload = known.lock();
  if (!upload) known = upload = std::make_shared<Upload>(device, block);
  return upload;
}

Upload::Upload(Device device, const std::shared_ptr<SharedBlock>& block)
    : device_(device), source_(Matrix::within(block, 0, DType::uint8, 1, block->size())), held_(device, source_) {}

Upload::~Upload() { retire(std::move(held_)); }

View Upload::view_of(const Matrix& part) const {
  View view = part.view();
  view.data = held_.view().row(0) + (part.bytes().data() - source_.bytes().data());
  return view;
}

void Upload::hand_to(const std::string& tier) {
  if (!last_tier_.empty() && last_tier_ != tier) {
    if (device_ == Device::gpu && !pristine_.view()) pristine_ = Buffer(device_, source_);
    copy(device_, held_.view(), pristine_.view() ? pristine_.view() : source_.view());
    synchronize(device_);
  }
  last_tier_ = tier;
}

}  // namespace routerlab
