#include "stages/layer/layer.h"

#include "core/support/names.h"
#include "stages/route/trial.h"

namespace routerlab::layer {

std::string rank_text(int rank, int ranks) { return fmt::format("rank {} of {}", rank, ranks); }

std::string ranks_text(const ExpertPlacement& placed) {
  const bool is_usual = placed.ranks == 1 || placed.placement == Placement::contiguous;
  return counted(placed.ranks, "rank") + (is_usual ? "" : " " + name_of(placed.placement));
}

std::vector<int64_t> rows_for(const RoutedTokens& batch, const ExpertPlacement& placed, int rank) {
  const RankExperts held(placed, rank);
  std::vector<int64_t> rows = run_of(0, batch.ids.rows());
  std::erase_if(rows, [&](int64_t row) {
    return std::ranges::none_of(batch.ids.row<int32_t>(row), [&](int32_t id) { return held.holds(id); });
  });
  return rows;
}

RoutedTokens with_a_slot_for_each_rank(RoutedTokens batch, const ExpertPlacement& placed) {
  std::ranges::fill(elements<float>(batch.weights), 1.0F);
  for (int rank = 0; rank < placed.ranks; ++rank) {
    const RankExperts held(placed, rank);
    for (int64_t row = 0; row < batch.ids.rows(); ++row) {
      bool has_one = false;
      for (int32_t& id : batch.ids.row<int32_t>(row)) {
        if (held.holds(id) && std::exchange(has_one, true)) id = no_expert;
      }
    }
  }
  return batch;
}

std::vector<ExpertPlacement> Layer::placings() const {
  std::vector<ExpertPlacement> all = parallelism.placings(experts());
  std::ranges::stable_sort(all, std::greater(), &ExpertPlacement::ranks);
  return all;
}

std::vector<TokenShare> Layer::shares(int64_t batch_size, const ExpertPlacement& placed) const {
  return deal_tokens(batch_size, placed.ranks, parallelism.senders(placed.ranks));
}

std::vector<int64_t> Layer::tokens_at(int64_t first, int64_t count) const {
  std::vector<int64_t> tokens = run_of(first, count, std::ssize(usable));
  for (int64_t& token : tokens) token = usable[token];
  return tokens;
}

std::shared_ptr<Trial> Layer::router_on(std::span<const int64_t> tokens, const Matrix& rows) const {
  Fixture some{fixture.name, fixture.origin, {}, fixture.router, gather_rows(fixture.tokens, tokens)};
  some.tokens.hidden = rows.converted(fixture.tokens.hidden.dtype());
  some.tokens.logits = {};
  return std::make_shared<RouteTrial>(std::move(some));
}

std::shared_ptr<LayoutCall> Layer::sending(LayoutStep step, const RoutedTokens& batch, const ExpertPlacement& placed,
                                           int rank, const TokenShare& share, const Matrix& slot_rows) const {
  const auto own = [&](const Matrix& whole) { return whole.run_of_rows(share.first, share.count); };
  const DType dtype = (slot_rows ? slot_rows : batch.hidden).dtype();
  return std::make_shared<LayoutCall>(
      step, LayoutShape{placed, rank, share.count, top_k(), {dtype, hidden(), parallelism.padded_hidden}},
      RoutedTokens{batch.experts, own(batch.ids), own(batch.weights), own(batch.hidden).converted(dtype)},
      rank_text(rank, placed.ranks), own(slot_rows));
}

Arrival Layer::arrival(const RoutedTokens& batch, const ExpertPlacement& placed, int rank,
                       std::span<const int64_t> rows) const {
  Arrival arrived{{placed.ranks, rank, placed.placement},
                  placed.count_on(rank),
                  {gather_rows(batch.hidden, rows), gather_rows(batch.ids, rows), gather_rows(batch.weights, rows)}};
  arrived.inputs.block_size = block_size;
  const RankExperts held(placed, rank);
  for (int32_t& id : elements<int32_t>(arrived.inputs.ids)) id = held.local_id(id);
  return arrived;
}

std::shared_ptr<align::Call> Layer::aligning(const Arrival& arrived) const {
  return std::make_shared<align::Call>(align::Shape{arrived.experts, top_k(), block_size, arrived.inputs.tokens()},
                                       arrived.inputs.ids, Matrix(),
                                       rank_text(arrived.share.rank, arrived.share.ranks));
}

std::shared_ptr<Trial> Layer::experts_on(Arrival arrived) const {
  return std::make_shared<experts::ExpertsTrial>(
      experts::Question{bank, arrived.share, std::move(arrived.inputs), judged_rows});
}

}  // namespace routerlab::layer
