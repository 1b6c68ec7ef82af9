// Random layout problems, for the CPU's and the GPU's kernels alike.
#pragma once

#include <algorithm>
#include "core/support/names.h"
#include "kernels/layout/cpu_layout.h"
#include "stages/layout/shapes.h"
#include "tests/cpp/routers.h"

namespace routerlab::testing {

inline LayoutShape random_layout_shape(Random& random, int64_t tokens) {
  const ExpertPlacement placed{pick(random, {1, 2, 7, 8, 32, 33, 128, 160, 256, 896, 1023, 1024}),
                               pick(random, {1, 2, 3, 8, 8, 32, 33, 320, 1024}),
                               pick(random, {Placement::contiguous, Placement::round_robin})};
  const int hidden = pick(random, {1, 7, 64, 72, 2056});
  return {placed,
          static_cast<int>(random.below(placed.ranks)),
          tokens,
          pick(random, {1, 2, 4, 6, 8, 9, 22, 32}),
          {float_types.at(random.below(3)), hidden, hidden + pick(random, {0, 1, 8, 192})}};
}

inline std::string describe(const LayoutShape& shape) {
  return fmt::format("E {}, rank {} of {} {}, M {}, k {}, {} rows of {} padded to {}", shape.placed.experts, shape.rank,
                     shape.placed.ranks, name_of(shape.placed.placement), shape.tokens, shape.top_k,
                     name_of(shape.rows.dtype), shape.rows.hidden, shape.rows.padded);
}

// From evenly spread to all on one expert, with repeats, and with none, some or all of the ids -1.
inline Matrix random_ids(const LayoutShape& shape, Random& random) {
  const int experts = shape.placed.experts;
  const int used = pick(random, {experts, experts, experts, std::min(3, experts), 1});
  const int tenths_unrouted = pick(random, {0, 0, 1, 1, 9, 10});
  Matrix ids = shape.zeros(LayoutBuffer::ids);
  for (int32_t& id : elements<int32_t>(ids))
    id = random.below(10) < tenths_unrouted ? no_expert : experts - 1 - static_cast<int32_t>(random.below(used));
  return ids;
}

inline Matrix random_floats(const LayoutShape& shape, LayoutBuffer buffer, Random& random) {
  Matrix matrix = shape.zeros(buffer);
  const View view = matrix.view();
  for (int64_t row = 0; row < view.rows; ++row) {
    for (int64_t column = 0; column < view.columns; ++column) write_element(view, row, column, random.bell());
  }
  return matrix;
}

// `view_of(table)` gives each table's memory.
template <class ViewOf>
kernels::LayoutTables layout_tables(ViewOf view_of) {
  const auto integers = [&](LayoutBuffer table) { return static_cast<int32_t*>(view_of(table).data); };
  return {integers(LayoutBuffer::histogram),
          integers(LayoutBuffer::offsets),
          integers(LayoutBuffer::gather),
          integers(LayoutBuffer::scatter),
          static_cast<float*>(view_of(LayoutBuffer::gate_scales).data),
          integers(LayoutBuffer::tokens_per_rank),
          static_cast<uint8_t*>(view_of(LayoutBuffer::token_in_rank).data),
          integers(LayoutBuffer::expert_map)};
}

// Runs a step of the CPU's kernels on outputs that start as bytes of 0x7F.
inline void run_on_cpu(LayoutStep step, const LayoutShape& shape, LayoutMatrices& held) {
  for (const LayoutBuffer output : outputs_of(step)) {
    held[output] = shape.zeros(output);
    std::ranges::fill(held[output].bytes(), std::byte{0x7F});
  }
  const auto view = [&](LayoutBuffer buffer) { return held[buffer].view(); };
  const kernels::LayoutTables tables = layout_tables(view);
  if (step == LayoutStep::layout) {
    kernels::cpu_layout(shape.placed, shape.rank, view(LayoutBuffer::ids), view(LayoutBuffer::weights), tables);
  } else if (step == LayoutStep::dispatch) {
    kernels::cpu_dispatch(view(LayoutBuffer::hidden), shape.placed.ranks, tables, view(LayoutBuffer::packed),
                          view(LayoutBuffer::packed_tokens).row<int32_t>(0));
  } else {
    kernels::cpu_combine(view(LayoutBuffer::expert_rows), tables.scatter, view(LayoutBuffer::weights),
                         view(LayoutBuffer::combined));
  }
}

// With random inputs, and the CPU's tables.
inline LayoutMatrices random_layout(const LayoutShape& shape, Random& random) {
  LayoutMatrices held;
  held[LayoutBuffer::ids] = random_ids(shape, random);
  held[LayoutBuffer::weights] = random_floats(shape, LayoutBuffer::weights, random);
  run_on_cpu(LayoutStep::layout, shape, held);
  return held;
}

}  // namespace routerlab::testing
