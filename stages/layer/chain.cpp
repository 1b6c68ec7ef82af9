#include "stages/layer/chain.h"

#include <ranges>

#include "core/model/options.h"
#include "core/support/content_hash.h"
#include "core/support/names.h"
#include "stages/layer/ranks/process_exchange.h"
#include "stages/layer/slices.h"
#include "stages/layout/routed_tokens.h"
#include "stages/route/outputs.h"

namespace routerlab::layer {
namespace {

// In the type of the first rows that `all` was given.
void append_rows(Matrix& all, const Matrix& more) {
  if (!more) return;
  Matrix both((all ? all : more).dtype(), all.rows() + more.rows(), more.columns());
  std::ranges::copy(more.converted(both.dtype()).bytes(), std::ranges::copy(all.bytes(), both.bytes().begin()).out);
  all = std::move(both);
}

// The k routed slots, with the weights that the experts must apply.
RoutedTokens routed_slots(const Outputs& outputs, const RouterSpec& spec) {
  if (!outputs.ids || !outputs.weights) throw DeclinedStep("its router does not return both ids and weights");
  const int top_k = spec.rule.top_k;
  RoutedTokens routed{placed_experts(spec), Matrix(DType::int32, outputs.rows(), top_k),
                      Matrix(DType::fp32, outputs.rows(), top_k)};
  const auto scale = static_cast<float>(outputs.declaration.defers_scale ? spec.rule.scale : 1);
  for (int64_t row = 0; row < outputs.rows(); ++row) {
    std::ranges::copy(outputs.ids.row<int32_t>(row).first(top_k), routed.ids.row<int32_t>(row).begin());
    std::ranges::transform(outputs.weights.floats(row) | std::views::take(top_k),
                           routed.weights.row<float>(row).begin(), [&](float weight) { return weight * scale; });
  }
  settle_routing(routed, spec);  // the judge has passed these ids, so it only drops experts that are sent nowhere
  return routed;
}

void require_no_faults(Step step, const std::vector<std::string>& faults) {
  Judgement judgement;
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(faults); ++rank) {
    if (faults[rank].empty()) continue;
    ranks.push_back(rank);
    judgement.add_fault(check_of(step), -1, no_expert, [&] {
      return fmt::format("{} ({})", faults[rank], rank_text(rank, static_cast<int>(faults.size())));
    });
  }
  if (!ranks.empty()) throw WrongStep(step, std::move(ranks), std::move(judgement));
}

std::string_view as_chars(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Of one rank's rows. `places` are their tokens' rows in the pass.
void hash_expert_rows(const Matrix& rows, const Matrix& local_ids, std::span<const int64_t> places, int64_t first,
                      Pass& pass) {
  const int64_t top_k = local_ids.columns();
  const size_t width = rows.view().row_bytes() / (pass.by_slot ? top_k : 1);
  for (int64_t row = 0; row < rows.rows(); ++row) {
    for (int64_t slot = 0; slot < top_k; ++slot) {
      if (local_ids.row<int32_t>(row)[slot] == no_expert) continue;
      pass.expert_rows[(first + places[row]) * top_k + slot] =
          ContentHash().add(as_chars(rows.row_bytes(row).subspan(pass.by_slot ? slot * width : 0, width))).hex();
      if (!pass.by_slot) break;
    }
  }
}

}  // namespace

Chain::Chain(const Layer& layer, Lineup lineup, WorkerClient& worker)
    : layer_(layer), steps_(layer, std::move(lineup)), slices_(slices_of(worker, layer, steps_)) {
  if (const std::optional<Seat>& exchange = steps_.lineup().exchange) processes_ = process_exchange(exchange->tier);
}

Exchange& Chain::exchange_for(const ExpertPlacement& placed) {
  return processes_ && placed.ranks == world_size() ? *processes_ : *slices_;
}

Pass Chain::run(const Itinerary& way) {
  Pass pass;
  pass.expert_rows.resize(way.batches * way.batch_size * layer_.top_k());
  try {
    for (int64_t first = 0; first < way.batches * way.batch_size; first += way.batch_size)
      send_round(way, first, route(way, first, pass), pass);
  } catch (WrongStep& wrong) {
    wrong.placed = way.placed;
    throw;
  }
  return pass;
}

RoutedTokens Chain::route(const Itinerary& way, int64_t first, Pass& pass) {
  const std::vector<TokenShare> shares = layer_.shares(way.batch_size, way.placed);
  for (int rank = 0; rank < way.placed.ranks; ++rank) {
    const auto [offset, count] = shares[rank];
    if (count == 0) continue;
    const int64_t own_first = first + offset;
    const std::vector<int64_t> tokens = layer_.tokens_at(own_first, count);
    exchange_for(way.placed).on_rank(rank, [&](WorkerClient& worker) {
      route_share({worker, rank, tokens}, own_first, way.pinned, pass);
    });
  }
  const Pass& from = way.pinned != nullptr ? *way.pinned : pass;
  const auto batch_of = [&](const Matrix& all) { return all.run_of_rows(first, way.batch_size); };
  return {layer_.experts(), batch_of(from.ids), batch_of(from.weights), batch_of(from.normed).converted(DType::bf16)};
}

void Chain::route_share(const Site& site, int64_t first, const Pass* pinned, Pass& pass) {
  if (layer_.norm) {
    const Returned normed = steps_.run(Step::norm, *layer_.norm->sample(site.tokens), site);
    append_rows(pass.normed, normed.tensors["x"]);
    append_rows(pass.residual, normed.tensors["residual"]);
  } else {
    append_rows(pass.normed, gather_rows(layer_.fixture.tokens.hidden, site.tokens));
  }
  const Matrix rows = (pinned != nullptr ? *pinned : pass).normed.run_of_rows(first, std::ssize(site.tokens));
  const RoutedTokens routed = routed_slots(
      outputs_of(steps_.run(Step::route, *layer_.router_on(site.tokens, rows), site)), layer_.fixture.spec());
  append_rows(pass.ids, routed.ids);
  append_rows(pass.weights, routed.weights);
}

void Chain::send_round(const Itinerary& way, int64_t first, const RoutedTokens& batch, Pass& pass) {
  const ExpertPlacement& placed = way.placed;
  Exchange& exchange = exchange_for(placed);
  const Delivered delivered = exchange.dispatch(batch, placed, layer_.shares(way.batch_size, placed), 0);
  if (!delivered.declined.empty()) throw DeclinedStep("its exchange declines: " + delivered.declined);
  require_no_faults(Step::dispatch, delivered.faults);

  const std::vector<int64_t> tokens = layer_.tokens_at(first, way.batch_size);
  std::vector<Matrix> returned(placed.ranks);
  Matrix form;  // without rows
  for (int rank = 0; rank < placed.ranks; ++rank) {
    const std::vector<int64_t>& rows = delivered.tokens[rank];
    if (rows.empty()) continue;
    pass.arrival_order = ContentHash().add(pass.arrival_order).add(as_chars(std::as_bytes(std::span(rows)))).hex();
    const Arrival arrived = layer_.arrival(batch, placed, rank, rows);
    exchange.on_rank(rank, [&](WorkerClient& worker) {
      Site site{worker, rank};
      for (const int64_t row : rows) site.tokens.push_back(tokens[row]);
      returned[rank] = way.forces_slots ? run_slot_by_slot(arrived, site, pass) : run_experts(arrived, site, pass);
    });
    if (form && form != returned[rank].first_rows(0))
      throw DeclinedStep("its experts return one form or type on one rank, and another on the next");
    form = returned[rank].first_rows(0);
    hash_expert_rows(returned[rank], arrived.inputs.ids, rows, first, pass);
  }
  if (!form) form = Matrix(DType::bf16, 0, int64_t{pass.by_slot ? layer_.top_k() : 1} * layer_.hidden());
  std::ranges::replace_if(returned, std::logical_not(), form);

  const Summed summed = exchange.combine(returned, pass.by_slot, 0);
  require_no_faults(Step::combine, summed.faults);
  if (&exchange == processes_.get()) {
    Details& errors = steps_.seen.errors[Step::combine];
    errors = errors.with_largest({{"max_share_of_tolerance", summed.share_of_tolerance}});
  }
  append_rows(pass.out, summed.out.converted(DType::bf16));
}

Matrix Chain::run_experts(Arrival arrived, const Site& site, Pass& pass) {
  steps_.align(arrived, site);
  const experts::Inputs& given = arrived.inputs;
  if (given.sorted_token_ids) {
    const Matrix used = given.sorted_token_ids.first_rows(given.num_tokens_post_pad.row<int32_t>(0)[0]);
    pass.table_order = ContentHash().add(pass.table_order).add(used).hex();
  }
  Returned outputs = steps_.run(Step::experts, *layer_.experts_on(std::move(arrived)), site);
  pass.by_slot = !outputs.tensors["out"];
  return std::move(outputs.tensors[pass.by_slot ? "slot_rows" : "out"]);
}

Matrix Chain::run_slot_by_slot(const Arrival& arrived, const Site& site, Pass& pass) {
  const int top_k = layer_.top_k();
  Matrix all;
  for (int slot = 0; slot < top_k; ++slot) {
    Arrival alone = arrived;
    std::ranges::fill(elements<float>(alone.inputs.weights), 1.0F);
    for (int64_t pair = 0; int32_t & id : elements<int32_t>(alone.inputs.ids)) {
      if (pair++ % top_k != slot) id = no_expert;
    }
    if (std::ranges::max(elements<int32_t>(alone.inputs.ids)) == no_expert) continue;
    const Matrix rows = run_experts(std::move(alone), site, pass);
    if (pass.by_slot) throw DeclinedStep("its experts return sums for one batch, and rows for another");
    if (!all) all = Matrix(rows.dtype(), rows.rows(), top_k * rows.columns());
    for (int64_t row = 0; row < rows.rows(); ++row)
      std::ranges::copy(rows.row_bytes(row), all.view().row(row) + slot * rows.view().row_bytes());
  }
  pass.by_slot = true;
  return all;
}

}  // namespace routerlab::layer
