/* The residual add and RMSNorm in plain C, as a plug-in that needs no GPU.
 *
 *   cc -O2 -shared -fPIC -Iruntime/include examples/norm_plugin.c -o libnorm.so -lm
 *   router-verify --stage norm --tiers ./libnorm.so
 */
#include <math.h>
#include <routerlab/stage.h>

static float widened(uint16_t bf16) {
  const uint32_t bits = (uint32_t)bf16 << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static uint16_t rounded(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return isnan(value) ? 0x7FFF : (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static float setting(const rl_call* call, const char* name) { return (float)rl_setting_named(call, name)->number; }

static const char* declines(void* context, const rl_call* call) {
  (void)context;
  const int is_bf16 = rl_tensor_named(call, "x")->dtype == RL_BF16 && rl_tensor_named(call, "gain")->dtype == RL_BF16;
  return is_bf16 ? NULL : "it takes only bf16";
}

static const char* launch(void* context, rl_call* call) {
  (void)context;
  const rl_tensor* rows = rl_tensor_named(call, "x");
  const rl_tensor* residual = rl_tensor_named(call, "residual"); /* it has no axes if the norm adds nothing */
  const uint16_t* gain = rl_tensor_named(call, "gain")->data;
  const int64_t hidden = rows->shape[1];
  const float epsilon = setting(call, "epsilon"), offset = setting(call, "gain_offset"), scale = setting(call, "scale");

  for (int64_t token = 0; token < call->tokens; ++token) {
    uint16_t* x = (uint16_t*)rows->data + token * rows->strides[0];
    uint16_t* sum = residual->axes > 0 ? (uint16_t*)residual->data + token * residual->strides[0] : x;
    float squares = 0;
    for (int64_t i = 0; i < hidden; ++i) {
      if (sum != x) sum[i] = rounded(widened(sum[i]) + widened(x[i]));
      squares += widened(sum[i]) * widened(sum[i]);
    }
    const float inverse = 1 / sqrtf(squares / (float)hidden + epsilon);
    for (int64_t i = 0; i < hidden; ++i)
      x[i] = rounded(widened(sum[i]) * inverse * (offset + widened(gain[i])) * scale);
  }
  return NULL;
}

const char* rl_describe_stage(rl_stage_tier* tier) {
  if (strcmp(tier->stage, "norm") != 0) return "it is a norm: give --stage norm";
  tier->version = RL_STAGE_INTERFACE_VERSION;
  tier->device = RL_DEVICE_CPU;
  tier->batch_invariant = 1;
  tier->declines = declines;
  tier->launch = launch;
  return NULL;
}
