// The experts in plain fp32 loops. It shares no code with the reference, which it is held against.
#include <algorithm>

#include "core/model/experts.h"
#include "core/support/error.h"
#include "kernels/common/multiversion.h"
#include "runtime/plugins/stage_plugin.h"
#include "stages/experts/info.h"

namespace routerlab {
namespace {

constexpr int64_t lanes = 32;
constexpr int64_t tile_pairs = 16;

int64_t padded(int64_t count) { return (count + lanes - 1) / lanes * lanes; }

struct Settings : TierState {
  int64_t intermediate = 0;
  bool clamps = false, interleaved = false;
  float alpha = 1, limit = 0;

  float activate(const float* both, int64_t unit) const {
    float gate = both[interleaved ? 2 * unit : unit];
    float linear = both[interleaved ? 2 * unit + 1 : intermediate + unit];
    if (clamps) {
      gate = std::min(gate, limit);
      linear = std::clamp(linear, -limit, limit) + 1;
    }
    return gate / (1 + std::exp(-alpha * gate)) * linear;
  }
};

// Every expert's matrix of one projection.
struct Weights {
  View values, scales, bias;
  int64_t rows, columns;
};

ROUTERLAB_MULTIVERSION void unpack(const Weights& weights, int64_t expert, int64_t row, float* target) {
  const int64_t first = row * weights.columns;
  if (!weights.scales)
    return read_row({weights.values.row<uint16_t>(expert) + first, DType::bf16, 1, weights.columns}, 0, target);
  static constexpr float e2m1[16] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};
  for (int64_t block = first / mxfp4_block; block < (first + weights.columns) / mxfp4_block; ++block) {
    const uint32_t exponent = weights.scales.row<uint8_t>(expert)[block];
    const float scale = float_from_bits(exponent > 0 ? exponent << 23 : 1U << 22);
    for (const uint8_t byte :
         std::span(weights.values.row<uint8_t>(expert) + block * mxfp4_block / 2, mxfp4_block / 2)) {
      *target++ = scale * e2m1[byte & 15];
      *target++ = scale * e2m1[byte >> 4];
    }
  }
}

// `count` is a multiple of the lanes.
ROUTERLAB_MULTIVERSION float dot(const float* a, const float* b, int64_t count) {
  using Eight = float __attribute__((vector_size(32), aligned(4)));
  Eight sums[lanes / 8] = {};
  for (int64_t i = 0; i < count / 8; i += lanes / 8) {
    for (int64_t j = 0; j < lanes / 8; ++j)
      sums[j] += reinterpret_cast<const Eight*>(a)[i + j] * reinterpret_cast<const Eight*>(b)[i + j];
  }
  const Eight sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  return ((sum[0] + sum[1]) + (sum[2] + sum[3])) + ((sum[4] + sum[5]) + (sum[6] + sum[7]));
}

// The rows of `inputs` are padded with zeros.
std::vector<float> project(const Weights& weights, int64_t expert, const std::vector<float>& inputs) {
  const int64_t width = padded(weights.columns), count = std::ssize(inputs) / width;
  std::vector<float> row(width), sums(count * weights.rows);
  for (int64_t n = 0; n < weights.rows; ++n) {
    unpack(weights, expert, n, row.data());
    const float bias = weights.bias ? weights.bias.row<float>(expert)[n] : 0;
    for (int64_t i = 0; i < count; ++i) sums[i * weights.rows + n] = dot(row.data(), &inputs[i * width], width) + bias;
  }
  return sums;
}

class CpuExperts : public Tier {
 public:
  explicit CpuExperts(bool per_slot) : per_slot_(per_slot) {}

  TierInfo info() const override { return {.stage = "experts", .device = Device::cpu, .batch_invariant = true}; }

  Terms terms(const Resident& problem, const Case& /*which*/) const override {
    Signature signature = problem.signature();
    std::ranges::find(signature, per_slot_ ? "out" : "slot_rows", &TensorSpec::name)->offered = false;
    return {signature, {{"precision", std::string("fp32")}}};
  }

  std::unique_ptr<TierState> prepare(const Resident& problem, int /*copy*/) override {
    const auto number = [&](const char* name) { return problem.settings().number(name).value(); };
    auto settings = std::make_unique<Settings>();
    settings->intermediate = static_cast<int64_t>(number("intermediate"));
    settings->clamps = problem.settings().text("activation") != "silu";
    settings->interleaved = number("interleaved") != 0;
    settings->alpha = static_cast<float>(number("alpha"));
    settings->limit = static_cast<float>(number("limit"));
    return settings;
  }

  void launch(TierState* state, Batch& batch) override {
    const std::vector<float> rows = slot_rows(*static_cast<const Settings*>(state), batch);
    const View weights = batch["weights"], result = batch[per_slot_ ? "slot_rows" : "out"];
    const int64_t hidden = batch["x"].columns;
    for (int64_t token = 0; token < batch.tokens; ++token) {
      const float* own = &rows[token * weights.columns * hidden];
      for (int64_t column = 0; column < result.columns; ++column) {
        float value = per_slot_ ? own[column] : 0;
        for (int64_t slot = 0; !per_slot_ && slot < weights.columns; ++slot)
          value += weights.row<float>(token)[slot] * own[slot * hidden + column];
        write_element(result, token, column, value);
      }
    }
  }

 private:
  // [tokens, k, H], with zeros where the id is -1.
  static std::vector<float> slot_rows(const Settings& settings, const Batch& batch) {
    const View x = batch["x"], ids = batch["ids"];
    const int64_t hidden = x.columns, top_k = ids.columns, units = settings.intermediate;
    const Weights w13{batch["w13"], batch["w13_scales"], batch["w13_bias"], 2 * units, hidden};
    const Weights w2{batch["w2"], batch["w2_scales"], batch["w2_bias"], hidden, units};

    std::vector<std::vector<int64_t>> pairs_of(w13.values.rows);
    for (int64_t pair = 0; pair < batch.tokens * top_k; ++pair) {
      if (const int32_t id = ids.row<int32_t>(pair / top_k)[pair % top_k]; id >= 0) pairs_of.at(id).push_back(pair);
    }
    std::vector<std::pair<int64_t, std::span<const int64_t>>> tiles;
    for (int64_t expert = 0; const std::vector<int64_t>& pairs : pairs_of) {
      for (int64_t first = 0; first < std::ssize(pairs); first += tile_pairs)
        tiles.emplace_back(expert, std::span(pairs).subspan(first, std::min(tile_pairs, std::ssize(pairs) - first)));
      ++expert;
    }

    std::vector<float> rows(batch.tokens * top_k * hidden);
    const int64_t tile_count = std::ssize(tiles);
#pragma omp parallel for schedule(dynamic) if (tile_count * hidden * units > (1 << 23))
    for (int64_t tile = 0; tile < tile_count; ++tile) {
      const auto& [expert, pairs] = tiles[tile];
      const int64_t count = std::ssize(pairs);
      std::vector<float> inputs(count * padded(hidden)), middle(count * padded(units));
      for (int64_t i = 0; i < count; ++i) read_row(x, pairs[i] / top_k, &inputs[i * padded(hidden)]);
      const std::vector<float> both = project(w13, expert, inputs);
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t unit = 0; unit < units; ++unit)
          middle[i * padded(units) + unit] = settings.activate(&both[i * 2 * units], unit);
      }
      const std::vector<float> results = project(w2, expert, middle);
      for (int64_t i = 0; i < count; ++i) std::copy_n(&results[i * hidden], hidden, &rows[pairs[i] * hidden]);
    }
    return rows;
  }

  bool per_slot_;
};

std::unique_ptr<Tier> make_cpu_experts(TierParameters& parameters) {
  const std::string per_slot = parameters.take_text("per_slot").value_or("false");
  if (per_slot != "true" && per_slot != "false" && per_slot != "1" && per_slot != "0")
    throw bad_input("the parameter per_slot of {} is '{}': it must be true or false", cpu_experts_name, per_slot);
  return std::make_unique<CpuExperts>(per_slot == "true" || per_slot == "1");
}

constexpr BuiltIn built_in[] = {{cpu_experts_name, "experts", Device::cpu, make_cpu_experts}};

}  // namespace

StageTiers experts_tiers() {
  return {experts_info(), [](const TierChoice& choice, rl_tier_opener opener) {
            return open_stage_tier(experts_info(), built_in, choice, opener);
          }};
}

}  // namespace routerlab
