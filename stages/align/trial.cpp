#include "stages/align/trial.h"

#include <set>

#include "core/support/names.h"
#include "stages/align/gate.h"
#include "stages/align/info.h"
#include "stages/route/trial.h"

namespace routerlab::align {
namespace {

bool has_gated(const RunReply& reply) {
  const Tensors& tensors = reply.outputs.tensors;
  return reply.which.batch_size > 0 && tensors["ids"] && tensors["weights"];
}

}  // namespace

const std::shared_ptr<Trial>& AlignTrial::router() const {
  if (!router_) router_ = std::make_shared<RouteTrial>(evidence());
  return router_;
}

std::shared_ptr<AlignTrial> AlignTrial::with(Matrix other_ids, Plan other_plan,
                                             std::shared_ptr<Trial> other_router) const {
  Recall wrapped = recall_among(recall_, run_of(0, other_ids.rows(), tokens()));
  return std::make_shared<AlignTrial>(std::move(other_ids), std::move(other_plan), std::move(wrapped),
                                      std::move(other_router));
}

std::shared_ptr<Trial> AlignTrial::sample(std::span<const int64_t> some) const {
  return std::make_shared<AlignTrial>(gather_rows(ids_, some), plan_, recall_among(recall_, some),
                                      router_ ? router_->sample(some) : nullptr);
}

// The first rank's local ids are most like its global ones, and the last holds the expert that -1 wraps round to.
std::vector<Variant> AlignTrial::variants(int64_t /*batch_size*/) const {
  std::vector<Variant> all;
  for (const char* step : {align_step, gate_align_step}) {
    for (const int64_t block_size : plan_.block_sizes) {
      for (const ExpertPlacement& placed : plan_.placings) {
        for (const int64_t rank : std::set{0, plan_.verifying ? placed.ranks - 1 : 0}) {
          std::vector<std::string> label;
          if (plan_.block_sizes.size() > 1) label.push_back(fmt::format("blocks of {}", block_size));
          if (plan_.placings.size() > 1)
            label.push_back(counted(placed.ranks, "rank") + " " + name_of(placed.placement));
          const Details details = {{"block_size", block_size},
                                   {"ranks", int64_t{placed.ranks}},
                                   {"placement", name_of(placed.placement)},
                                   {"rank", rank}};
          all.push_back({step, plan_.verifying ? "" : join(label, ", "), details, rank == placed.ranks - 1});
        }
      }
    }
  }
  return all;
}

Call& AlignTrial::call(const Case& which) {
  if (call_ && latest_ == std::pair(which.batch_size, which.variant)) return *call_;
  const auto number = [&](const char* name) { return static_cast<int>(which.variant.details.number(name).value()); };
  const Shape shape{plan_.experts, static_cast<int>(ids_.columns()), number("block_size"), which.batch_size};
  const ExpertPlacement placed{plan_.experts, number("ranks"),
                               parse_name<Placement>(which.variant.details.text("placement"), "a placement")};
  const Matrix map = expert_map_of(placed, number("rank"));
  const std::string place =
      map ? fmt::format(", rank {} of {} {}", number("rank"), placed.ranks, name_of(placed.placement)) : "";
  const std::string where = fmt::format("blocks of {}{}{}", shape.block_size, place, remark_on(plan_.ids));
  call_ = which.variant.step == gate_align_step
              ? std::make_unique<Call>(shape, router(), plan_.logits_dtype, map, where)
              : std::make_unique<Call>(shape, batch_of_ids(ids_, shape.tokens, plan_.ids, plan_.experts), map, where);
  latest_ = {which.batch_size, which.variant};
  return *call_;
}

std::string AlignTrial::missing_declaration(const RunReply& reply, bool is_recording) {
  if (!has_gated(reply)) return {};
  const RunReply gate = as_gate_reply(reply, tables_of(reply));
  return router()->judge(gate).faults.empty() ? "" : router()->missing_declaration(gate, is_recording);
}

std::vector<std::string> AlignTrial::needed_declarations(const RunReply& reply) {
  if (!has_gated(reply)) return {};
  return router()->needed_declarations(as_gate_reply(reply, tables_of(reply)));
}

}  // namespace routerlab::align
