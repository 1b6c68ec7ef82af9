/* An expert kernel that says when it prepares its weights, and then writes over them. */
#include <routerlab/stage.h>
#include <stdio.h>

static const char* prepare(void* context, const rl_call* call, void** prepared) {
  (void)context;
  const rl_tensor* w13 = rl_tensor_named(call, "w13");
  if (w13->axes != 3 || w13->dtype != RL_UINT8) return "w13 must be bytes with three axes";
  fprintf(stderr, "prepared [%d, %d, %d]\n", (int)w13->shape[0], (int)w13->shape[1], (int)w13->shape[2]);
  *prepared = w13->data;
  return NULL;
}

static void release(void* context, void* prepared) {
  (void)context;
  (void)prepared;
  fputs("released\n", stderr);
}

static const char* launch(void* context, rl_call* call) {
  (void)context;
  memset(call->prepared, 0x77, (size_t)rl_tensor_named(call, "w13")->strides[0]);
  rl_tensor_named(call, "slot_rows")->data = NULL;
  return NULL;
}

const char* rl_describe_stage(rl_stage_tier* tier) {
  tier->version = RL_STAGE_INTERFACE_VERSION;
  tier->device = RL_DEVICE_CPU;
  tier->prepare = prepare;
  tier->release = release;
  tier->launch = launch;
  return NULL;
}
