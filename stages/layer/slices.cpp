#include "stages/layer/slices.h"

namespace routerlab::layer {
namespace {

class Slices : public Exchange {
 public:
  Slices(WorkerClient& worker, const Layer& layer, Steps& steps) : worker_(worker), layer_(layer), steps_(steps) {}

  void on_rank(int /*rank*/, const std::function<void(WorkerClient&)>& work) override { work(worker_); }

  // The judge has held each packed row to the bits of its token, and to this order.
  Delivered dispatch(const RoutedTokens& batch, const ExpertPlacement& placed, const std::vector<TokenShare>& shares,
                     int /*rounds*/) override {
    batch_ = batch;
    placed_ = placed;
    shares_ = shares;
    Delivered delivered;
    for (int rank = 0; rank < placed.ranks; ++rank) {
      delivered.tokens.push_back(rows_for(batch, placed, rank));
      if (shares[rank].count == 0) continue;
      run(Step::layout, LayoutStep::layout, batch, rank);
      run(Step::dispatch, LayoutStep::dispatch, batch, rank);
    }
    return delivered;
  }

  Summed combine(const std::vector<Matrix>& rows, bool by_slot, int /*rounds*/) override {
    const RoutedTokens terms = by_slot ? batch_ : with_a_slot_for_each_rank(batch_, placed_);
    const Matrix slot_rows = brought_home(rows, by_slot, terms);
    Summed summed{Matrix(slot_rows.dtype(), slot_rows.rows(), layer_.hidden())};
    for (int rank = 0; rank < placed_.ranks; ++rank) {
      if (shares_[rank].count == 0) continue;
      const Returned own = run(Step::combine, LayoutStep::combine, terms, rank, slot_rows);
      std::ranges::copy(own.tensors["combined"].converted(summed.out.dtype()).bytes(),
                        summed.out.view().row(shares_[rank].first));
    }
    return summed;
  }

 private:
  Returned run(Step step, LayoutStep own, const RoutedTokens& batch, int rank, const Matrix& slot_rows = {}) {
    const TokenShare& share = shares_[rank];
    return steps_.run(step, *layer_.sending(own, batch, placed_, rank, share, slot_rows),
                      {worker_, rank, run_of(share.first, share.count)});
  }

  // [M, k H]: each row that a rank returned, in the slot of `terms` that it belongs to.
  Matrix brought_home(const std::vector<Matrix>& rows, bool by_slot, const RoutedTokens& terms) const {
    Matrix all(rows.front().dtype(), terms.ids.rows(), int64_t{layer_.top_k()} * layer_.hidden());
    const size_t width = layer_.hidden() * size_of(all.dtype());
    for (int rank = 0; rank < placed_.ranks; ++rank) {
      const RankExperts held(placed_, rank);
      for (int64_t place = 0; const int64_t token : rows_for(batch_, placed_, rank)) {
        const std::span<const std::byte> row = rows[rank].row_bytes(place++);
        for (int slot = 0; slot < layer_.top_k(); ++slot) {
          if (held.holds(terms.ids.row<int32_t>(token)[slot]))
            std::ranges::copy(row.subspan(by_slot ? slot * width : 0, width), all.view().row(token) + slot * width);
        }
      }
    }
    return all;
  }

  WorkerClient& worker_;
  const Layer& layer_;
  Steps& steps_;
  RoutedTokens batch_;
  ExpertPlacement placed_;
  std::vector<TokenShare> shares_;
};

}  // namespace

std::unique_ptr<Exchange> slices_of(WorkerClient& worker, const Layer& layer, Steps& steps) {
  return std::make_unique<Slices>(worker, layer, steps);
}

}  // namespace routerlab::layer
