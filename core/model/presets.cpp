#include "core/model/presets.h"

#include <algorithm>

#include "core/support/error.h"
#include "core/support/text.h"

namespace routerlab {
namespace {

enum Trait : unsigned {
  plain = 0,
  raw_scores = 1U << 0,  // not renormalised
  linear_bias = 1U << 1,
  selection_bias = 1U << 2,
  tiny_epsilon = 1U << 3,
  fp32_weights = 1U << 4,
  fp32_inputs = 1U << 5,
  expert_scale = 1U << 6,
  hash_table = 1U << 7,
  group_max = 1U << 8,
  like_deepseek_v3 = selection_bias | tiny_epsilon,
};

struct Row {
  const char* name;
  int hidden, experts, top_k;
  Scoring scoring;
  double scale;
  unsigned traits;
  int groups = 1, top_groups = 1;
  void (*set_options)(RouterSpec& spec) = nullptr;
};

constexpr int deepseek_v4_vocabulary = 129280;
constexpr Scoring softmax = Scoring::softmax;
constexpr Scoring sigmoid = Scoring::sigmoid;
constexpr Scoring sqrtsoftplus = Scoring::sqrtsoftplus;

constexpr Row preset_rows[] = {
    {"gpt-oss-20b", 2880, 32, 4, softmax, 1, linear_bias},
    {"gpt-oss-120b", 2880, 128, 4, softmax, 1, linear_bias},
    {"deepseek-v2-lite", 2048, 64, 6, softmax, 1, raw_scores},
    {"deepseek-v2", 5120, 160, 6, softmax, 16, raw_scores | group_max, 8, 3},
    {"deepseek-v3", 7168, 256, 8, sigmoid, 2.5, like_deepseek_v3, 8, 4},
    {"deepseek-r1", 7168, 256, 8, sigmoid, 2.5, like_deepseek_v3, 8, 4},
    {"deepseek-v3.2", 7168, 256, 8, sigmoid, 2.5, like_deepseek_v3, 8, 4},
    {"deepseek-v4-flash", 4096, 256, 6, sqrtsoftplus, 1.5, like_deepseek_v3},
    {"deepseek-v4-flash-hash", 4096, 256, 6, sqrtsoftplus, 1.5, tiny_epsilon | hash_table},
    {"deepseek-v4-pro", 7168, 384, 6, sqrtsoftplus, 2.5, like_deepseek_v3},
    {"deepseek-v4-pro-hash", 7168, 384, 6, sqrtsoftplus, 2.5, tiny_epsilon | hash_table},
    {"deepseek-v4.1-flash", 5120, 384, 6, sqrtsoftplus, 1.5, like_deepseek_v3, 1, 1,
     [](RouterSpec& spec) {
       spec.has_image_bias = true;
       spec.rule.image_token_first = spec.rule.image_token_last = 129264;
     }},
    {"kimi-k2", 7168, 384, 8, sigmoid, 2.827, like_deepseek_v3},
    {"kimi-k3", 7168, 896, 16, sigmoid, 1, like_deepseek_v3},
    {"glm-4.5", 5120, 160, 8, sigmoid, 2.5, like_deepseek_v3 | fp32_weights},
    {"glm-5", 6144, 256, 8, sigmoid, 2.5, like_deepseek_v3},
    {"minimax-m2", 3072, 256, 8, sigmoid, 1, selection_bias | fp32_weights},
    {"minimax-m3", 6144, 128, 4, sigmoid, 2, selection_bias | fp32_weights},
    {"mimo-v2-flash", 4096, 256, 8, sigmoid, 1, like_deepseek_v3 | fp32_weights},
    {"nemotron-3-nano", 2688, 128, 6, sigmoid, 2.5, like_deepseek_v3},
    {"nemotron-3-super", 4096, 512, 22, sigmoid, 5, like_deepseek_v3},
    {"qwen3-30b", 2048, 128, 8, softmax, 1, plain},
    {"qwen3-235b", 4096, 128, 8, softmax, 1, plain},
    {"qwen3-next", 2048, 512, 10, softmax, 1, plain},
    {"qwen3.5-397b", 4096, 512, 10, softmax, 1, plain},
    {"mixtral-8x7b", 4096, 8, 2, softmax, 1, plain},
    {"llama-4-scout", 5120, 16, 1, sigmoid, 1, raw_scores},
    {"llama-4-maverick", 5120, 128, 1, sigmoid, 1, raw_scores},
    {"gemma-4-26b-a4b", 2816, 128, 8, softmax, 1, expert_scale},
    {"granite-1b-a400m", 1024, 32, 8, softmax, 1, plain},
    {"granite-3b-a800m", 1536, 40, 8, softmax, 1, plain},
    {"olmoe-1b-7b", 2048, 64, 8, softmax, 1, raw_scores},
    {"switch-base-8", 768, 8, 1, softmax, 1, raw_scores | fp32_weights | fp32_inputs},
    {"grok-1", 6144, 8, 2, softmax, 1, raw_scores, 1, 1, [](RouterSpec& spec) { spec.rule.soft_cap = 30; }},
    {"phi-3.5-moe", 4096, 16, 2, softmax, 1, raw_scores, 1, 1,
     [](RouterSpec& spec) { spec.rule.mixer_threshold = 0.02; }},
    {"longcat-flash", 6144, 768, 12, softmax, 6, raw_scores | selection_bias | fp32_weights, 1, 1,
     [](RouterSpec& spec) { spec.rule.zero_experts = 256; }},
    {"inkling", 6144, 258, 8, sigmoid, 8, selection_bias, 1, 1, [](RouterSpec& spec) { spec.rule.shared_experts = 2; }},
    {"intern-s1-pro", 4096, 512, 8, softmax, 1, plain, 8, 8, [](RouterSpec& spec) { spec.rule.group_quota = 1; }},
    {"muse-spark", 8192, 256, 8, sigmoid, 1, selection_bias | fp32_weights, 1, 1,
     [](RouterSpec& spec) {
       spec.rule.logit_scale = 0.1767766952966369;
       spec.rule.epsilon = 1e-15;
     }},
};

// An option that engines or trainers add, or whose own model has no published shape, on a model from above.
struct Variant {
  const char* model;
  const char* option;
  void (*set)(RouterSpec& spec);
};

constexpr Variant variants[] = {
    {"deepseek-v3", "replicas", [](RouterSpec& spec) { spec.replicas = 3; }},
    {"deepseek-v3", "group-best",
     [](RouterSpec& spec) {
       spec.rule.top_groups = 2;
       spec.rule.group_best = spec.rule.top_k / spec.rule.top_groups;
     }},
    {"qwen3-30b", "given-ids", [](RouterSpec& spec) { spec.has_given_ids = true; }},
    {"nemotron-3-nano", "bias-on-logits", [](RouterSpec& spec) { spec.rule.bias_on_logits = true; }},
    {"kimi-k2", "sum-floor", [](RouterSpec& spec) { spec.rule.sum_floor = 0x1p-14; }},
};

Preset preset_of(const Row& row) {
  const auto has = [&](Trait trait) { return (row.traits & trait) != 0; };
  RouterSpec spec;
  spec.hidden = row.hidden;
  spec.experts = row.experts;
  spec.rule = {.top_k = row.top_k,
               .scoring = row.scoring,
               .renormalize = !has(raw_scores),
               .epsilon = has(tiny_epsilon) ? 1e-20 : 0.0,
               .scale = row.scale,
               .groups = row.groups,
               .top_groups = row.top_groups,
               .group_score = has(group_max) ? GroupScore::max : GroupScore::top2sum};
  spec.input_dtype = has(fp32_inputs) ? DType::fp32 : DType::bf16;
  spec.weight_dtype = has(fp32_weights) ? DType::fp32 : DType::bf16;
  spec.bias_dtype = spec.weight_dtype;
  spec.has_bias = has(linear_bias);
  spec.has_selection_bias = has(selection_bias);
  spec.has_expert_scale = has(expert_scale);
  spec.vocabulary = has(hash_table) ? deepseek_v4_vocabulary : 0;
  if (row.set_options != nullptr) row.set_options(spec);
  return {row.name, spec};
}

}  // namespace

const std::vector<Preset>& presets() {
  static const std::vector<Preset> all = [] {
    std::vector<Preset> list;
    for (const Row& row : preset_rows) list.push_back(preset_of(row));
    for (const Variant& variant : variants) {
      Preset preset = *std::ranges::find(list, variant.model, &Preset::name);
      preset.name += fmt::format("+{}", variant.option);
      variant.set(preset.spec);
      list.push_back(std::move(preset));
    }
    return list;
  }();
  return all;
}

const Preset& find_preset(std::string_view name) {
  std::vector<std::string> names;
  for (const Preset& preset : presets()) {
    if (preset.name == lower_case(trimmed(name))) return preset;
    names.push_back(preset.name);
  }
  throw bad_input("there is no preset '{}'. Give a shape (--hidden, --experts, --top-k) or one of: {}", name,
                  join(names, ", "));
}

}  // namespace routerlab
