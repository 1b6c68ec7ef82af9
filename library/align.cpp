#include "kernels/align/cpu_align.h"
#include "library/gpu.h"
#include "library/messages.h"

namespace routerlab::library {
namespace {

kernels::Alignment checked_alignment(const rl_align_call* call) {
  require(call != nullptr, "the call is NULL");
  require_within("the number of experts", call->experts, 1, max_experts);
  require_within("block_size", call->block_size, 1, kernels::max_block_size);
  check_batch_size(call->ids.rows);
  require_within("the number of columns of ids", call->ids.columns, 1, max_top_k);
  return {call->experts, call->block_size, call->expert_map};
}

kernels::AlignTable checked_table(const char* name, const rl_table& table, int64_t least) {
  require(table.data == nullptr || (table.length >= least && table.length <= INT32_MAX / 2), "the length of ", name,
          " is ", table.length, ": it must be from ", least, " to ", INT32_MAX / 2, ", as rl_align_sizes gives");
  return {table.data, table.length};
}

AlignArguments checked_align_arguments(const rl_align_call* call) {
  const kernels::Alignment alignment = checked_alignment(call);
  const int64_t tokens = call->ids.rows;
  const int64_t top_k = call->ids.columns;
  // An empty batch may well have no address.
  const View ids = tokens == 0 ? View{nullptr, DType::int32, 0, top_k, top_k}
                               : checked_view("ids", call->ids, DType::int32, tokens, top_k);
  require(ids.stride == top_k, "the row stride of ids is ", ids.stride, ": it must be ", top_k);
  const int64_t blocks = alignment.most_blocks(tokens * top_k);
  const kernels::AlignTables tables{
      .sorted_token_ids = checked_table("sorted_token_ids", call->sorted_token_ids, blocks * alignment.block_size),
      .expert_ids = checked_table("expert_ids", call->expert_ids, blocks),
      .block_pid_map = checked_table("block_pid_map", call->block_pid_map, blocks),
      .token_offs_pad = call->token_offs_pad,
      .num_tokens_post_pad = call->num_tokens_post_pad};
  // This is all that is left to check.
  require(kernels::can_align(alignment, ids, tables),
          "block_pid_map can number 32768 blocks of an expert: leave it out, or use larger blocks or fewer tokens");
  return {alignment, ids, tables};
}

}  // namespace
}  // namespace routerlab::library

const char* rl_align_sizes(const rl_align_call* call, rl_align_room* room) {
  using namespace routerlab::library;
  return message_of([&] {
    require(room != nullptr, "room is NULL");
    const routerlab::kernels::Alignment alignment = checked_alignment(call);
    const int64_t places = alignment.places(call->ids.rows * call->ids.columns);
    *room = {places, (places + call->block_size - 1) / call->block_size, align_workspace_bytes(call->experts)};
  });
}

const char* rl_align(const rl_align_call* call) {
  using namespace routerlab::library;
  return message_of([&] {
    const AlignArguments checked = checked_align_arguments(call);
    align_on_gpu(checked, *call);
  });
}

const char* rl_align_on_cpu(const rl_align_call* call) {
  using namespace routerlab::library;
  return message_of([&] {
    const AlignArguments checked = checked_align_arguments(call);
    routerlab::kernels::cpu_align(checked.alignment, checked.ids, checked.tables);
  });
}
