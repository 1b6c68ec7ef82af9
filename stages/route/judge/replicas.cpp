#include "stages/route/judge/replicas.h"

#include <utility>

#include "core/model/router_spec.h"

namespace routerlab {

int32_t physical_experts(const Matrix& replicas) {
  return std::ranges::max(std::span(replicas.view().row<int32_t>(0), replicas.rows() * replicas.columns())) + 1;
}

Outputs with_logical_ids(const Matrix& replicas, Outputs outputs) {
  if (!replicas || !outputs.ids) return outputs;
  std::vector<int32_t> logical(physical_experts(replicas), unknown_replica_id);
  for (int32_t expert = 0; expert < replicas.rows(); ++expert) {
    for (const int32_t id : replicas.row<int32_t>(expert)) {
      if (id != no_expert) logical[id] = expert;
    }
  }
  const int64_t physical = std::ssize(logical);
  const int64_t top_k = outputs.ids.columns() - outputs.declaration.shared_slots;
  Matrix written(DType::int64, outputs.ids.rows(), outputs.ids.columns());
  for (int64_t row = 0; row < written.rows(); ++row) {
    for (int64_t slot = 0; slot < written.columns(); ++slot) {
      const int64_t id = written.row<int64_t>(row)[slot] = outputs.written_id(row, slot);
      const bool is_mark = id == no_expert || id == surplus_expert_id || id == stray_weight_id;
      const int64_t expert = is_mark                                          ? id
                             : slot < top_k && id >= 0 && id < physical       ? logical[id]
                             : slot >= top_k && id == physical + slot - top_k ? replicas.rows() + slot - top_k
                                                                              : unknown_replica_id;
      outputs.ids.row<int32_t>(row)[slot] = static_cast<int32_t>(expert);
    }
  }
  outputs.wide_ids = std::move(written);
  return outputs;
}

Outputs with_written_ids(Outputs outputs) {
  if (outputs.wide_ids) outputs.set_ids(std::exchange(outputs.wide_ids, {}));
  return outputs;
}

}  // namespace routerlab
