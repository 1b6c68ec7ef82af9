#include "library/gpu.h"

#include "kernels/prologue/prologue.h"
#include "kernels/route/gate/gate.h"
#include "kernels/route/plan/tuning_table.h"
#include "library/gpu/cuda_check.h"
#include "library/gpu/lanes.h"
#include "library/gpu/loan.h"

namespace routerlab::library {
namespace {

void require_gpu() { check(kernels::device_traits().status, "looking for a GPU that the kernels can run on"); }

bool is_aligned(const void* memory) { return reinterpret_cast<uintptr_t>(memory) % 16 == 0; }

// If a stream is destroyed with such launches still queued, one of them may wait for ever for a kernel that has ended
// (H100, driver 580). Graphs and the default stream are safe from that. A graph can hold such launches from CUDA 12.3.
bool can_start_early(cudaStream_t stream) {
  return stream == nullptr || stream == cudaStreamLegacy || (CUDART_VERSION >= 12030 && capture_point(stream));
}

// The mailbox and scratch of a call that brings no workspace. What its lane cannot keep is borrowed for this call
// alone.
class CallMemory {
 public:
  CallMemory(cudaStream_t stream, const Allocator& allocator) : stream_(stream), allocator_(allocator) {}

  void provide(kernels::RouteBuffers& buffers, const kernels::RouteNeeds& needs) {
    const bool keeps_scratch = needs.scratch > 0 && allocator_.allocate == nullptr;
    void* mailbox = nullptr;
    void* scratch = nullptr;
    if (needs.mailbox > 0 || keeps_scratch) {
      turn_.emplace(stream_);
      mailbox = turn_->mailbox(needs.mailbox);
      if (keeps_scratch) scratch = turn_->scratch(needs.scratch);
    }
    const size_t mailbox_lacks = mailbox == nullptr ? needs.mailbox : 0;
    const size_t scratch_lacks = scratch == nullptr ? needs.scratch : 0;
    std::byte* const borrowed = mailbox_lacks + scratch_lacks > 0 ? borrow(mailbox_lacks + scratch_lacks) : nullptr;
    if (mailbox_lacks > 0) check(cudaMemsetAsync(borrowed, 0, mailbox_lacks, stream_), "clearing the mailbox");
    buffers.mailbox = {mailbox_lacks > 0 ? borrowed : static_cast<std::byte*>(mailbox), needs.mailbox};
    buffers.scratch = {scratch_lacks > 0 ? borrowed + mailbox_lacks : static_cast<std::byte*>(scratch), needs.scratch};
  }

 private:
  std::byte* borrow(size_t bytes) {
    if (allocator_.allocate == nullptr) return static_cast<std::byte*>(loan_.emplace(stream_, bytes).data());
    void* memory = allocator_.allocate(bytes, allocator_.context);
    if (memory == nullptr || !is_aligned(memory))
      throw std::runtime_error("the allocator did not give " + std::to_string(bytes) + " bytes, aligned to 16");
    return static_cast<std::byte*>(memory);
  }

  cudaStream_t stream_;
  Allocator allocator_;
  std::optional<LaneTurn> turn_;
  std::optional<Loan> loan_;
};

// Without `pdl` a call still starts early, and takes nothing to be constant.
kernels::Prologue prologue_of(const Arguments& arguments, bool may_change) {
  kernels::Prologue all{arguments.norm,
                        arguments.router,
                        {arguments.hidden, arguments.logits, arguments.ids, arguments.weights, arguments.tokens},
                        arguments.alignment,
                        arguments.tables};
  all.norm.gain_may_change = all.router.may_change = all.alignment.map_may_change = may_change;
  return all;
}

void use_workspace(const Arguments& arguments, const rl_route_call& call, kernels::RouteBuffers& buffers) {
  const size_t needed = std::max(
      arguments.multiplies() ? kernels::route_workspace_bytes(arguments.router.spec, arguments.hidden.rows) : 0,
      arguments.aligns() ? align_workspace_bytes(arguments.alignment.experts) : 0);
  if (call.workspace_bytes < needed || !is_aligned(call.workspace))
    throw std::invalid_argument("the workspace must have " + std::to_string(needed) + " bytes, aligned to 16");
  buffers.use_workspace(call.workspace, call.workspace_bytes);
}

kernels::RouteNeeds needs_without_product(const Arguments& arguments) {
  const bool counts_first =
      arguments.aligns() && arguments.ids.rows * arguments.ids.columns > kernels::one_launch_pairs;
  return {.scratch = counts_first ? kernels::align_workspace_bytes(arguments.alignment.experts) : 0};
}

void launch_without_product(const kernels::Prologue& all, const kernels::LaunchOptions& options) {
  const kernels::RouteBuffers& buffers = all.route;
  if (all.normalizes()) check(kernels::norm(all.norm, options), "launching the norm");
  if (buffers.weights) {
    check(kernels::gate(all.router, buffers.logits, buffers.tokens, buffers.ids, buffers.weights, options),
          "launching the gate");
  }
  if (all.aligns())
    check(kernels::align(all.alignment, buffers.ids, all.tables, buffers.scratch.data(), options),
          "launching the alignment");
}

}  // namespace

size_t workspace_bytes(const RouterSpec& spec, int64_t tokens) {
  require_gpu();
  return kernels::route_workspace_bytes(spec, tokens);
}

// It leaves the mailbox alone, so that one workspace can serve every call.
size_t align_workspace_bytes(int experts) { return kernels::mailbox_bytes + kernels::align_workspace_bytes(experts); }

void run_on_gpu(const Arguments& arguments, const rl_route_call& call, const Allocator& allocator) {
  if (arguments.is_empty()) return;
  if (const std::string& error = kernels::active_tuning_table().error(); !error.empty())
    throw std::runtime_error(error);
  require_gpu();
  auto* const stream = static_cast<cudaStream_t>(call.stream);
  const kernels::LaunchOptions options{stream, can_start_early(stream)};
  kernels::Prologue all = prologue_of(arguments, call.pdl == 0);
  const auto plan = arguments.multiplies() ? std::optional(kernels::tuned_plan(all)) : std::nullopt;
  CallMemory memory(stream, allocator);
  if (call.workspace != nullptr) {
    use_workspace(arguments, call, all.route);
  } else {
    memory.provide(all.route, plan ? kernels::prologue_needs(all, *plan) : needs_without_product(arguments));
  }
  if (!plan) return launch_without_product(all, options);
  check(kernels::prologue(all, *plan, options), "launching the router");
}

}  // namespace routerlab::library
