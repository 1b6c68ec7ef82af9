// A thread takes a tile of logits and walks H a slice at a time, so that it takes each value apart once for many
// products and needs no copy of the weights.
#include "kernels/route/cpu/twin.h"

#include <algorithm>
#include <vector>

#include "kernels/common/multiversion.h"
#include "kernels/route/cpu/cpu_kernels.h"
#include "kernels/route/cpu/tensor_core_lanes.h"
#include "kernels/route/order/bf16_terms.h"

namespace routerlab::kernels {
namespace {

using canonical::slice_columns;
using lanes::Floats;
using lanes::Operands;

constexpr int64_t twin_tile_tokens = 64;
constexpr int64_t twin_tile_experts = 32;
constexpr int slice_vectors = slice_columns / lanes::width;

float with_gpu_nan(float value) { return std::isnan(value) ? float_from_bits(0x7FFFFFFFU) : value; }

void use_gpu_nans(const View& view) {
  std::vector<float> values(view.columns);
  for (int64_t row = 0; row < view.rows; ++row) {
    read_row(view, row, values.data());
    for (int64_t i = 0; i < view.columns; ++i) write_element(view, row, i, with_gpu_nan(values[i]));
  }
}

// Columns past the last, and rows past the last, are zeros.
void read_slice(const View& view, int64_t row, int first_column, float* values) {
  const int64_t live = row < view.rows ? std::min<int64_t>(slice_columns, view.columns - first_column) : 0;
  if (live > 0) read_row({view.row(row) + first_column * size_of(view.dtype), view.dtype, 1, live, live}, 0, values);
  std::fill(values + live, values + slice_columns, 0.0F);
}

class Tile {
 public:
  Tile(const View& hidden, const View& weight)
      : hidden_(hidden), weight_(weight), terms_(weight.dtype == DType::fp32 ? canonical::weight_terms : 1) {}

  ROUTERLAB_LANES void add_part(int first_column, int end_column) {
    float part[twin_tile_tokens][twin_tile_experts] = {};
    for (int column = first_column; column < end_column; column += slice_columns) {
      load_tokens(column);
      for (int expert = 0; expert < weight_.rows; expert += lanes::width) {
        load_experts(expert, column);
        for (int token = 0; token < hidden_.rows; ++token) add_slice(token, &part[token][expert]);
      }
    }
    for (int token = 0; token < hidden_.rows; ++token) {
      for (int expert = 0; expert < twin_tile_experts; ++expert) totals_[token][expert] += part[token][expert];
    }
  }

  float total(int64_t token, int64_t expert) const { return totals_[token][expert]; }

 private:
  ROUTERLAB_LANES void load_tokens(int column) {
    for (int token = 0; token < hidden_.rows; ++token) {
      float values[slice_columns];
      read_slice(hidden_, token, column, values);
      for (int i = 0; i < slice_vectors; ++i) {
        Floats vector;
        memcpy(&vector, values + i * lanes::width, sizeof vector);
        lanes::take_apart(vector, hidden_.dtype, x_[token][i]);
      }
    }
  }

  ROUTERLAB_LANES void load_experts(int first_expert, int column) {
    float values[lanes::width][slice_columns];
    for (int lane = 0; lane < lanes::width; ++lane) read_slice(weight_, first_expert + lane, column, values[lane]);
    for (int i = 0; i < slice_columns; ++i) {
      for (int term = 0; term < terms_; ++term) {
        Floats vector{};
        for (int lane = 0; lane < lanes::width; ++lane) {
          const float weight = values[lane][i];
          vector[lane] = terms_ == 1 ? weight : float_from_bits(canonical::bf16_terms(weight).bits[term]);
        }
        lanes::take_apart(vector, hidden_.dtype, w_[term][i]);
      }
    }
  }

  ROUTERLAB_LANES void add_slice(int token, float* part) const {
    Floats sum{};
    for (int term = 0; term < terms_; ++term) {
      for (int column = 0; column < slice_columns; column += canonical::block_columns) {
        lanes::add_block(&x_[token][column / lanes::width], &w_[term][column], sum);
      }
    }
    for (int lane = 0; lane < lanes::width; ++lane) part[lane] += sum[lane];
  }

  Operands x_[twin_tile_tokens][slice_vectors];
  Operands w_[canonical::weight_terms][slice_columns];
  float totals_[twin_tile_tokens][twin_tile_experts] = {};
  View hidden_, weight_;
  int terms_;
};

ROUTERLAB_MULTIVERSION void add_parts(Tile& tile, int hidden) {
  const int part_columns = canonical::slices_per_part(hidden) * slice_columns;
  for (int first = 0; first < hidden; first += part_columns)
    tile.add_part(first, std::min(hidden, first + part_columns));
}

void tensor_core_logits(const RouterView& router, const View& hidden, const View& logits) {
  const int experts = router.spec.experts;
  std::vector<float> bias(experts);
  if (router.bias) read_row(router.bias, 0, bias.data());
  const int64_t expert_tiles = (experts + twin_tile_experts - 1) / twin_tile_experts;
  const int64_t tiles = (hidden.rows + twin_tile_tokens - 1) / twin_tile_tokens * expert_tiles;
#pragma omp parallel for schedule(static) if (tiles > 1)
  for (int64_t index = 0; index < tiles; ++index) {
    const int64_t first_token = index / expert_tiles * twin_tile_tokens;
    const int64_t first_expert = index % expert_tiles * twin_tile_experts;
    const View x = hidden.slice(first_token, std::min(twin_tile_tokens, hidden.rows - first_token));
    const View w = router.weight.slice(first_expert, std::min(twin_tile_experts, experts - first_expert));
    Tile tile(x, w);
    add_parts(tile, router.spec.hidden);
    for (int64_t token = 0; token < x.rows; ++token) {
      for (int64_t e = 0; e < w.rows; ++e) {
        write_element(logits, first_token + token, first_expert + e, tile.total(token, e) + bias[first_expert + e]);
      }
    }
  }
}

}  // namespace

void twin_logits(const RouterView& router, const View& hidden, const View& logits) {
  if (canonical::on_tensor_cores(hidden.dtype, router.weight.dtype)) {
    tensor_core_logits(router, hidden, logits);
  } else {
    CpuLogits(router).run(hidden, logits);
  }
  use_gpu_nans(logits);
}

void twin_route(const RouterView& router, const View& hidden, const TokenInputs& tokens, const View& logits,
                const View& ids, const View& weights) {
  const int64_t experts = router.spec.experts;
  std::vector<float> scratch(logits ? 0 : hidden.rows * experts);
  const View stored = logits ? logits : View{scratch.data(), DType::fp32, hidden.rows, experts, experts};
  twin_logits(router, hidden, stored);
  if (ids) twin_gate(router, stored, tokens, ids, weights);
}

void twin_gate(const RouterView& router, const View& logits, const TokenInputs& tokens, const View& ids,
               const View& weights) {
  cpu_gate(router, logits, tokens, ids, weights);
  use_gpu_nans(weights);
}

}  // namespace routerlab::kernels
