#include "runtime/worker/resident_fixture.h"

#include <algorithm>

#include "runtime/timing_requests.h"
#include "runtime/worker/gpu.h"

namespace routerlab {

ResidentFixture::ResidentFixture(Device device, const Router& router, const Tokens& tokens)
    : device_(device),
      tokens_(tokens),
      spec_(spec_of(router, tokens)),
      weight_(device, router.weight),
      bias_(device, router.bias),
      selection_bias_(device, router.selection_bias),
      expert_scale_(device, router.expert_scale),
      hash_table_(device, router.hash_table),
      hidden_(device, tokens.hidden),
      token_ids_(device, tokens.token_ids),
      is_padding_(device, tokens.is_padding) {}

const View& ResidentFixture::logits(DType dtype) {
  if (!logits_.contains(dtype)) logits_[dtype] = Buffer(device_, tokens_.logits.converted(dtype));
  return logits_[dtype].view();
}

RouterView ResidentFixture::router(int copy) const {
  View weight = weight_.view();
  if (copy > 0) weight.data = copies_.view().row(copy - 1);
  return {spec_,
          weight,
          bias_.view(),
          selection_bias_.view().row<float>(0),
          expert_scale_.view().row<float>(0),
          hash_table_.view().row<int32_t>(0)};
}

Rotation ResidentFixture::rotation() {
  // The L2 is emptied before a chain, so it needs no more than a copy for each call, and one to warm up with.
  constexpr int64_t most_copies = most_chain_calls + 1;
  const int64_t elements = int64_t{spec_.hidden} * spec_.experts;
  const int64_t bytes = elements * size_of(spec_.weight_dtype);
  if (bytes == 0) return {1, 0};
  if (!copies_.view()) {
    const int64_t more = std::clamp<int64_t>(gpu::l2_bytes() * 9 / 4 / bytes, 1, most_copies - 1);
    copies_ = Buffer(device_, spec_.weight_dtype, more, elements, (elements + 127) / 128 * 128);
    for (int copy_index = 1; copy_index <= more; ++copy_index) copy(device_, router(copy_index).weight, weight_.view());
  }
  const int64_t copies = copies_.view().rows + 1;
  return {static_cast<int>(copies), copies * bytes};
}

}  // namespace routerlab
