#include "runtime/worker/resident_fixture.h"

#include <algorithm>

#include "runtime/protocol/timing_requests.h"
#include "runtime/worker/gpu.h"

namespace routerlab {
namespace {

Condition of_router(Condition condition) {
  return condition == Condition::slow_weight || condition == Condition::slow_vectors ? condition : Condition::none;
}

}  // namespace

const std::array<ResidentFixture::RouterArray, 5> ResidentFixture::router_arrays = {
    {{"weight", &Router::weight, &ResidentFixture::weight_},
     {"bias", &Router::bias, &ResidentFixture::bias_},
     {"selection bias", &Router::selection_bias, &ResidentFixture::selection_bias_},
     {"expert scales", &Router::expert_scale, &ResidentFixture::expert_scale_},
     {"hash table", &Router::hash_table, &ResidentFixture::hash_table_}}};

ResidentFixture::ResidentFixture(Device device, const Router& router, const Tokens& tokens)
    : device_(device),
      router_(router),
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

bool ResidentFixture::must_move_router(Condition condition) const { return of_router(condition) != slowed_; }

void ResidentFixture::move_router(Condition condition) {
  synchronize(device_);
  for (const auto& [name, given, held] : router_arrays) {
    const Matrix& values = router_.*given;
    const Condition slows_it = given == &Router::weight ? Condition::slow_weight : Condition::slow_vectors;
    if (!values || (slows_it != condition && slows_it != slowed_)) continue;
    retire(std::move(this->*held));
    this->*held = slows_it == condition ? Buffer::mapped(values.dtype(), values.rows(), values.columns())
                                        : Buffer(device_, values.dtype(), values.rows(), values.columns());
  }
  slowed_ = of_router(condition);
  restore_router();
}

std::vector<std::string> ResidentFixture::changed_arrays() const {
  std::vector<std::string> changed;
  for (const auto& [name, given, held] : router_arrays) {
    if (download(device_, (this->*held).view()) != router_.*given) changed.emplace_back(name);
  }
  return changed;
}

void ResidentFixture::reload() {
  spec_ = spec_of(router_, tokens_);
  logits_.clear();
  for (Buffer* old : {&hidden_, &token_ids_, &is_padding_, &copies_}) *old = Buffer();
  hidden_ = Buffer(device_, tokens_.hidden);
  token_ids_ = Buffer(device_, tokens_.token_ids);
  is_padding_ = Buffer(device_, tokens_.is_padding);
  move_router(Condition::none);
}

void ResidentFixture::retire_router() {
  for (const auto& [name, given, held] : router_arrays) retire(std::move(this->*held));
}

void ResidentFixture::restore_router() {
  for (const auto& [name, given, held] : router_arrays) copy(device_, (this->*held).view(), (router_.*given).view());
  synchronize(device_);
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
