#include "library/gpu.h"
#include "library/messages.h"

namespace routerlab::library {
namespace {

kernels::AlignTable checked_table(const char* name, const rl_table& table, int64_t least) {
  require(table.data == nullptr || (table.length >= least && table.length <= INT32_MAX / 2), "the length of ", name,
          " is ", table.length, ": it must be from ", least, " to ", INT32_MAX / 2, ", as rl_align_sizes gives");
  return {table.data, table.length};
}

rl_prologue_call as_prologue(const rl_align_call& call) {
  return {.align = &call,
          .route = {.ids = call.ids,
                    .stream = call.stream,
                    .workspace = call.workspace,
                    .workspace_bytes = call.workspace_bytes,
                    .pdl = call.pdl}};
}

}  // namespace

kernels::Alignment checked_alignment(const rl_align_call* call, const rl_matrix& ids) {
  require_within("the number of experts", call->experts, 1, max_experts);
  require_within("block_size", call->block_size, 1, kernels::max_block_size);
  check_batch_size(ids.rows);
  require_within("the number of columns of ids", ids.columns, 1, max_top_k);
  return {call->experts, call->block_size, call->expert_map};
}

void add_tables(Arguments& arguments, const rl_align_call* call, const rl_matrix& ids) {
  const kernels::Alignment& alignment = arguments.alignment = checked_alignment(call, ids);
  // An empty batch may well have no address.
  arguments.ids = ids.rows == 0 ? View{nullptr, DType::int32, 0, ids.columns, ids.columns}
                                : checked_view("ids", ids, DType::int32, ids.rows, ids.columns);
  require(arguments.ids.stride == ids.columns, "the row stride of ids is ", ids.stride, ": it must be ", ids.columns);
  const int64_t blocks = alignment.most_blocks(ids.rows * ids.columns);
  arguments.tables = {
      .sorted_token_ids = checked_table("sorted_token_ids", call->sorted_token_ids, blocks * alignment.block_size),
      .expert_ids = checked_table("expert_ids", call->expert_ids, blocks),
      .block_pid_map = checked_table("block_pid_map", call->block_pid_map, blocks),
      .token_offs_pad = call->token_offs_pad,
      .num_tokens_post_pad = call->num_tokens_post_pad};
  // This is all that is left to check.
  require(kernels::can_align(alignment, arguments.ids, arguments.tables),
          "block_pid_map can number 32768 blocks of an expert: leave it out, or use larger blocks or fewer tokens");
}

}  // namespace routerlab::library

const char* rl_align_sizes(const rl_align_call* call, rl_align_room* room) {
  using namespace routerlab::library;
  return message_of([&] {
    require(call != nullptr && room != nullptr, call == nullptr ? "the call" : "room", " is NULL");
    const int64_t places = checked_alignment(call, call->ids).places(call->ids.rows * call->ids.columns);
    *room = {places, (places + call->block_size - 1) / call->block_size, align_workspace_bytes(call->experts)};
  });
}

const char* rl_align(const rl_align_call* call) {
  if (call == nullptr) return rl_prologue(nullptr);
  const rl_prologue_call whole = routerlab::library::as_prologue(*call);
  return rl_prologue(&whole);
}

const char* rl_align_on_cpu(const rl_align_call* call) {
  if (call == nullptr) return rl_prologue_on_cpu(nullptr);
  const rl_prologue_call whole = routerlab::library::as_prologue(*call);
  return rl_prologue_on_cpu(&whole);
}
