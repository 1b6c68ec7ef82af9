#include "library/gpu.h"

#include "kernels/align/align.h"
#include "kernels/route/plan/tuning_table.h"
#include "kernels/route/route.h"
#include "library/gpu/cuda_check.h"
#include "library/gpu/lanes.h"
#include "library/gpu/loan.h"

namespace routerlab::library {
namespace {

void require_gpu() { check(kernels::device_traits().status, "looking for a GPU that the kernels can run on"); }

bool is_aligned(const void* memory) { return reinterpret_cast<uintptr_t>(memory) % 16 == 0; }

void require_workspace(const void* workspace, size_t bytes, size_t needed) {
  if (bytes < needed || !is_aligned(workspace))
    throw std::invalid_argument("the workspace must have " + std::to_string(needed) + " bytes, aligned to 16");
}

// If a stream is destroyed with such launches still queued, one of them may wait for ever for a kernel that has ended
// (H100, driver 580). Graphs and the default stream are safe from that.
bool can_start_early(cudaStream_t stream) {
  return stream == nullptr || stream == cudaStreamLegacy || capture_point(stream);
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

  void* scratch_alone(size_t bytes) {
    turn_.emplace(stream_);
    void* const kept = turn_->scratch(bytes);
    return kept != nullptr ? kept : borrow(bytes);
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

}  // namespace

size_t workspace_bytes(const RouterSpec& spec, int64_t tokens) {
  require_gpu();
  return kernels::route_workspace_bytes(spec, tokens);
}

void route_on_gpu(const Arguments& arguments, const rl_route_call& call, const Allocator& allocator) {
  const RouterView& router = arguments.router;
  if (const std::string& error = kernels::active_tuning_table().error(); !error.empty())
    throw std::runtime_error(error);
  require_gpu();
  auto* const stream = static_cast<cudaStream_t>(call.stream);
  const kernels::LaunchOptions options{stream, call.pdl != 0 && can_start_early(stream)};
  kernels::RouteBuffers buffers{arguments.hidden, arguments.logits, arguments.ids, arguments.weights, arguments.tokens};
  const kernels::Plan plan = kernels::tuned_plan(router, buffers);
  CallMemory memory(options.stream, allocator);
  if (call.workspace == nullptr) {
    memory.provide(buffers, kernels::route_needs(router, buffers, plan));
  } else {
    require_workspace(call.workspace, call.workspace_bytes,
                      kernels::route_workspace_bytes(router.spec, arguments.hidden.rows));
    buffers.use_workspace(call.workspace, call.workspace_bytes);
  }
  check(kernels::route(router, buffers, plan, options), "launching the router");
}

size_t align_workspace_bytes(int experts) { return kernels::align_workspace_bytes(experts); }

void align_on_gpu(const AlignArguments& arguments, const rl_align_call& call) {
  require_gpu();
  auto* const stream = static_cast<cudaStream_t>(call.stream);
  const size_t needed = align_workspace_bytes(call.experts);
  CallMemory memory(stream, {});
  void* workspace = call.workspace;
  if (workspace != nullptr) {
    require_workspace(workspace, call.workspace_bytes, needed);
  } else if (arguments.ids.rows * arguments.ids.columns > kernels::one_launch_pairs) {
    workspace = memory.scratch_alone(needed);
  }
  check(kernels::align(arguments.alignment, arguments.ids, arguments.tables, workspace,
                       {stream, call.pdl != 0 && can_start_early(stream)}),
        "launching the alignment");
}

}  // namespace routerlab::library
