// For tokens with an rms near 1, the first projection's sums are about 1 in size; or about 3 under a clamp, so that a
// few in a hundred reach it. Neighbouring blocks of MXFP4 differ in scale, or a wrong scale could not be seen.
#include "stages/experts/synthetic.h"

#include <algorithm>

#include "core/model/options.h"
#include "core/model/presets.h"
#include "core/support/random.h"
#include "core/support/text.h"

namespace routerlab::experts {
namespace {

struct Family {
  std::string_view prefix;  // of its presets' names. The first that fits is taken
  int intermediate;
  const char* lacks = "";
};

constexpr const char* clamped_silu = "SiLU with a clamp";
constexpr Family families[] = {{"gpt-oss", 2880},
                               {"deepseek-v2-lite", 1408},
                               {"deepseek-v2", 1536},
                               {"deepseek-v4-flash", 2048, clamped_silu},
                               {"deepseek-v4-pro", 3072, clamped_silu},
                               {"deepseek-v4.1-flash", 2304, clamped_silu},
                               {"deepseek", 2048},
                               {"kimi-k2", 2048},
                               {"kimi-k3", 3072, "SiTU on a narrower latent row"},
                               {"glm-4.5", 1536},
                               {"glm-5", 2048},
                               {"minimax-m2", 1536},
                               {"minimax-m3", 3072},
                               {"mimo-v2-flash", 2048},
                               {"nemotron-3-nano", 1856, "squared ReLU without a gate"},
                               {"nemotron-3-super", 2688, "squared ReLU without a gate, on a narrower latent row"},
                               {"qwen3-30b", 768},
                               {"qwen3-235b", 1536},
                               {"qwen3-next", 512},
                               {"qwen3.5-397b", 1024},
                               {"mixtral-8x7b", 14336},
                               {"llama-4", 8192},
                               {"gemma-4-26b-a4b", 704, "GELU"},
                               {"granite", 512},
                               {"olmoe-1b-7b", 1024},
                               {"switch-base-8", 3072, "ReLU without a gate"},
                               {"grok-1", 32768, "GELU"},
                               {"phi-3.5-moe", 6400},
                               {"longcat-flash", 2048},
                               {"inkling", 3072},
                               {"intern-s1-pro", 1536},
                               {"muse-spark", 4096}};

std::string preset_of(const FixtureSummary& fixture) {
  const std::string model = lower_case(fixture.model);
  std::string name = model.substr(0, model.find(' '));  // without "reshaped"
  if (std::ranges::count(presets(), name, &Preset::name) > 0) return name;
  const auto alike = std::ranges::find_if(presets(), [&](const Preset& one) {
    return one.spec.hidden == fixture.spec.hidden && one.spec.experts == fixture.spec.experts &&
           one.spec.rule.top_k == fixture.spec.rule.top_k;
  });
  return alike == presets().end() ? "" : alike->name;
}

// Eight bytes for each draw.
template <class Shape>
void fill(Matrix& matrix, int64_t expert, Random& random, Shape shape) {
  const std::span<std::byte> bytes(matrix.view().row(expert), matrix.view().row_bytes());
  size_t at = 0;
  for (; at + sizeof(uint64_t) <= bytes.size(); at += sizeof(uint64_t)) {
    const uint64_t word = shape(random.next());
    memcpy(&bytes[at], &word, sizeof word);
  }
  const uint64_t last = shape(random.next());
  memcpy(bytes.data() + at, &last, bytes.size() - at);
}

// Its sums are `size` times as large as its inputs.
void fill_projection(Projection& matrix, float size, uint64_t seed, uint64_t stream) {
  const float spread = size / std::sqrt(static_cast<float>(matrix.columns));
  constexpr float mxfp4_rms = 7.75F;  // of any code, times 1, 2 or 4
  const auto least_scale = static_cast<uint64_t>(int64_t{mxfp4_scale_bias} + std::ilogb(spread / mxfp4_rms * 1.414F));
  Random bell(seed, stream);
  std::array<uint16_t, 4096> bf16_values{};
  for (size_t i = 0; i < bf16_values.size(); i += 2) {
    bf16_values[i] = float_to_bf16(spread * bell.bell());
    bf16_values[i + 1] = bf16_values[i] ^ 0x8000U;
  }
  const auto four_bf16 = [&](uint64_t bits) {
    uint64_t word = 0;
    for (int shift = 0; shift < 64; shift += 16) word |= uint64_t{bf16_values[bits >> shift & 4095]} << shift;
    return word;
  };
  const auto eight_scales = [&](uint64_t bits) {
    uint64_t word = 0;
    for (int shift = 0; shift < 64; shift += 8) word |= (least_scale + (bits >> shift & 255) * 3 / 256) << shift;
    return word;
  };
  const int64_t count = matrix.values.rows();
#pragma omp parallel for schedule(dynamic) if (count * matrix.values.columns() > (1 << 22))
  for (int64_t expert = 0; expert < count; ++expert) {
    Random random(seed, stream + 1 + expert);
    if (matrix.scales) {
      fill(matrix.values, expert, random, [](uint64_t bits) { return bits; });
      fill(matrix.scales, expert, random, eight_scales);
    } else {
      fill(matrix.values, expert, random, four_bf16);
    }
    // Checkpoints hold biases in bf16.
    for (int64_t row = 0; matrix.bias && row < matrix.rows; ++row)
      matrix.bias.row<float>(expert)[row] = round_to(DType::bf16, random.bell());
  }
}

}  // namespace

ModelExperts experts_of_model(const FixtureSummary& fixture) {
  const std::string name = preset_of(fixture);
  const auto* known = std::ranges::find_if(families, [&](const Family& one) { return name.starts_with(one.prefix); });
  const Family family = known == std::end(families) ? Family{"", 512} : *known;
  ExpertsSpec spec{placed_experts(fixture.spec), fixture.spec.hidden, family.intermediate};
  if (family.prefix == "gpt-oss" || family.prefix == "minimax-m3")
    spec = with_activation(spec, Activation::clamped_swiglu);
  if (family.prefix == "minimax-m3") spec.interleaved = spec.has_w13_bias = spec.has_w2_bias = false;
  if (family.prefix == "gpt-oss") spec.dtype = ExpertDType::mxfp4;
  return {spec, family.lacks};
}

ExpertsSpec with_activation(ExpertsSpec spec, Activation activation) {
  if (activation == spec.activation) return spec;
  const bool clamps = activation == Activation::clamped_swiglu;
  spec.activation = activation;
  spec.alpha = clamps ? 1.702 : 1;
  spec.limit = clamps ? 7 : 0;
  spec.interleaved = spec.has_w13_bias = spec.has_w2_bias = clamps;
  return spec;
}

Experts synthesize(const ExpertsSpec& spec, uint64_t seed) {
  constexpr uint64_t stream = uint64_t{2} << 56;  // apart from those of the router's and the norm's data
  const float size = spec.activation == Activation::silu ? 1 : 3;
  Experts experts = Experts::blank(spec);
  fill_projection(experts.w13, size, seed, stream);
  fill_projection(experts.w2, size, seed, stream + (uint64_t{1} << 32));
  return experts;
}

Experts with_wide_scales(Experts experts) {
  Projection& w2 = experts.w2;
  const Projection given = w2;
  w2.scales = Matrix::shared(DType::uint8, given.scales.rows(), given.scales.columns());
  if (w2.bias) w2.bias = Matrix::shared(DType::fp32, given.bias.rows(), given.bias.columns());
  const int64_t blocks = w2.columns / mxfp4_block;
  for (int64_t expert = 0; expert < w2.scales.rows(); ++expert) {
    for (int64_t row = 0; row < w2.rows; ++row) {
      const int shift = static_cast<int>(row * 7 % 32) - 24;
      // The least exponents are subnormal in bf16, through which kernels may dequantise.
      std::ranges::transform(given.scales.row<uint8_t>(expert).subspan(row * blocks, blocks),
                             &w2.scales.row<uint8_t>(expert)[row * blocks], [shift](int exponent) {
                               return static_cast<uint8_t>(std::clamp(exponent + shift, std::min(exponent, 32), 254));
                             });
      if (w2.bias) w2.bias.row<float>(expert)[row] = std::ldexp(given.bias.row<float>(expert)[row], shift);
    }
  }
  return experts;
}

}  // namespace routerlab::experts
