#include "library/cpu.h"
#include "library/gpu.h"
#include "library/messages.h"

using namespace routerlab::library;

const char* rl_route(const rl_router* router, const rl_route_call* call) {
  return rl_route_with_allocator(router, call, nullptr, nullptr);
}

const char* rl_route_with_allocator(const rl_router* router, const rl_route_call* call, rl_allocate allocate,
                                    void* context) {
  return rl_route_extended(router, nullptr, call, nullptr, allocate, context);
}

const char* rl_route_extended(const rl_router* router, const rl_options* options, const rl_route_call* call,
                              const int32_t* given_ids, rl_allocate allocate, void* context) {
  return message_of([&] {
    const Arguments arguments = checked_arguments(router, options, call, given_ids);
    run_on_gpu(arguments, *call, {allocate, context});
  });
}

const char* rl_route_workspace_bytes(const rl_router* router, int32_t hidden_dtype, int64_t tokens, size_t* bytes) {
  return message_of([&] {
    if (bytes == nullptr) throw std::invalid_argument("bytes is NULL");
    check_batch_size(tokens);
    *bytes = workspace_bytes(checked_tensors(router, hidden_dtype).spec, tokens);
  });
}

const char* rl_route_on_cpu(const rl_router* router, const rl_route_call* call) {
  return rl_route_extended_on_cpu(router, nullptr, call, nullptr);
}

const char* rl_route_extended_on_cpu(const rl_router* router, const rl_options* options, const rl_route_call* call,
                                     const int32_t* given_ids) {
  return message_of([&] { run_on_cpu(checked_arguments(router, options, call, given_ids)); });
}
