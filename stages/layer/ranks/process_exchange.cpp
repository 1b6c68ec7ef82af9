#include "stages/layer/ranks/process_exchange.h"

#include <algorithm>

#include "core/model/options.h"
#include "core/support/names.h"
#include "runtime/client/ranks/blame.h"
#include "runtime/client/ranks/team.h"
#include "stages/layer/ranks/arrivals.h"

namespace routerlab::layer {
namespace {

constexpr const char* stage_name = "layer";

// One rank's side of a call. python/routerlab/worker/exchange.py is the other.
class RankCall {
 public:
  RankCall(const Details& settings, int64_t tokens, int rounds) : tokens_(tokens), timed_(rounds > 0) {
    problem_->settings = settings.with({{"rounds", int64_t{rounds}}});
    expect("microseconds", DType::fp32, rounds, 1);
  }

  // The matrix must outlive the call.
  void give(const char* name, const Matrix& matrix, bool is_vector = false) {
    problem_->add({.name = name, .per_token = false, .is_vector = is_vector}, matrix);
  }
  void expect(const char* name, DType dtype, int64_t rows, int64_t columns) {
    problem_->add_output(
        {.name = name, .role = Role::output, .shape = dense(dtype, rows, columns), .per_token = false});
  }

  std::string declines(WorkerClient& worker, const std::string& tier) const {
    return worker.on(problem_).declines({tier, stage_name, tokens_});
  }
  Returned run(WorkerClient& worker, const std::string& tier) const {
    return worker.on(problem_).run({tier, stage_name, tokens_}, {.poisoned = !timed_}).outputs;
  }

 private:
  int64_t tokens_;
  bool timed_;
  std::shared_ptr<Problem> problem_ = std::make_shared<Problem>();
};

std::vector<double> on_slowest_rank(const std::vector<Returned>& replies) {
  std::vector<double> slowest(replies.front().tensors["microseconds"].rows());
  for (const Returned& reply : replies) {
    std::ranges::transform(slowest, reply.tensors["microseconds"].floats(), slowest.begin(),
                           [](double a, double b) { return std::max(a, b); });
  }
  return slowest;
}

int32_t number_in(const Returned& reply, const char* name) { return reply.tensors[name].row<int32_t>(0)[0]; }

// For each expert: its rank, and its id there.
std::pair<Matrix, Matrix> homes_of(const ExpertPlacement& placed) {
  std::pair homes{Matrix(DType::int32, placed.experts, 1), Matrix(DType::int32, placed.experts, 1)};
  for (int rank = 0; rank < placed.ranks; ++rank) {
    for (int32_t local = 0; local < placed.count_on(rank); ++local) {
      const int32_t expert = RankExperts(placed, rank).global_id(local);
      elements<int32_t>(homes.first)[expert] = rank;
      elements<int32_t>(homes.second)[expert] = local;
    }
  }
  return homes;
}

class ProcessExchange : public Exchange {
 public:
  ProcessExchange(RankTeam& team, std::string tier) : team_(team), tier_(std::move(tier)) {}

  void on_rank(int rank, const std::function<void(WorkerClient&)>& work) override { team_.on_rank(rank, work); }

  Delivered dispatch(const RoutedTokens& batch, const ExpertPlacement& placed, const std::vector<TokenShare>& shares,
                     int rounds) override {
    batch_ = batch;
    placed_ = placed;
    shares_ = shares;
    const auto [rank_of, local_id] = homes_of(placed);
    std::vector<RoutedTokens> sent;
    std::vector<RankCall> calls;
    sent.reserve(shares.size());
    for (const TokenShare& share : shares) {
      const auto own = [&](const Matrix& all) { return gather_rows(all, run_of(share.first, share.count)); };
      sent.push_back({batch.experts, own(batch.ids), own(batch.weights), own(batch.hidden)});
      RankCall& call = calls.emplace_back(settings(static_cast<int>(calls.size()), "dispatch"), share.count, rounds);
      call.give("x", sent.back().hidden);
      call.give("ids", sent.back().ids);
      call.give("weights", sent.back().weights);
      call.give("rank_of", rank_of, true);
      call.give("local_id", local_id, true);
      // One row more than a right tier can bring is enough to show what is wrong.
      const int64_t room = batch.ids.rows() + 1;
      call.expect("received_x", batch.hidden.dtype(), room, batch.hidden.columns());
      call.expect("received_ids", DType::int32, room, batch.ids.columns());
      call.expect("received_weights", DType::fp32, room, batch.ids.columns());
      call.expect("received", DType::int32, 1, 1);
      call.expect("takes_slots", DType::int32, 1, 1);
    }
    for (int rank = 0; rank < placed.ranks; ++rank) {
      std::string reason;
      on_rank(rank, [&](WorkerClient& worker) { reason = calls[rank].declines(worker, tier_); });
      if (!reason.empty()) return {.declined = reason};
    }

    const std::vector<Returned> replies = run(calls, "dispatch");
    takes_slots_ = number_in(replies.front(), "takes_slots") != 0;
    Delivered delivered{.microseconds = on_slowest_rank(replies)};
    receipts_.clear();
    for (int rank = 0; const Returned& reply : replies) {
      const auto got = [&](const char* name) { return reply.tensors[name].first_rows(number_in(reply, "received")); };
      const RoutedTokens received{placed.count_on(rank), got("received_ids"), got("received_weights"),
                                  got("received_x")};
      const Receipt& receipt = receipts_.emplace_back(judge_arrivals(batch, placed, rank++, received));
      delivered.tokens.push_back(receipt.tokens);
      delivered.faults.push_back(receipt.fault);
    }
    return delivered;
  }

  Summed combine(const std::vector<Matrix>& rows, bool by_slot, int rounds) override {
    if (by_slot && takes_slots_) return sum({receipts_, rows, true}, rounds);
    std::vector<Matrix> partial;
    for (size_t rank = 0; rank < rows.size(); ++rank) {
      partial.push_back(by_slot ? partial_sums(batch_, receipts_[rank], rows[rank])
                                : rows[rank].converted(batch_.hidden.dtype()));
    }
    return sum({receipts_, partial, false}, rounds);
  }

 private:
  Details settings(int rank, const std::string& step) const {
    return {{"step", step},
            {"meeting_place", team_.meeting_place()},
            {"patience", team_.timeout_seconds() * waiting_share},
            {"rank", int64_t{rank}},
            {"ranks", int64_t{placed_.ranks}},
            {"experts", int64_t{placed_.experts}},
            {"placement", name_of(placed_.placement)},
            {"top_k", batch_.ids.columns()},
            {"hidden", batch_.hidden.columns()}};
  }

  std::vector<Returned> run(const std::vector<RankCall>& calls, const char* step) {
    std::vector<Returned> replies(calls.size());
    try {
      team_.together([&](int rank, WorkerClient& worker) { replies[rank] = calls[rank].run(worker, tier_); });
    } catch (const TierCrash& crash) {
      throw TierCrash(fmt::format("in {}, {}", step, crash.what()));
    }
    return replies;
  }

  Summed sum(const Contributions& given, int rounds) {
    const DType dtype = batch_.hidden.dtype();
    const int64_t hidden = batch_.hidden.columns();
    std::vector<RankCall> calls;
    for (int rank = 0; const TokenShare& share : shares_) {
      RankCall& call =
          calls.emplace_back(settings(rank, given.by_slot ? "combine_slots" : "combine"), share.count, rounds);
      call.give("x", given.rows[rank++]);
      call.expect("combined", dtype, share.count, hidden);
    }
    const std::vector<Returned> replies = run(calls, "combine");
    Matrix out(dtype, batch_.ids.rows(), hidden);
    for (size_t rank = 0; rank < replies.size(); ++rank)
      std::ranges::copy(replies[rank].tensors["combined"].bytes(), out.view().row(shares_[rank].first));
    const std::string declared = replies.front().declarations.front().text("precision");
    const DType precision = declared.empty() ? DType::fp32 : parse_float_dtype(declared, "precision");
    SumVerdicts verdicts = judge_sums(batch_, shares_, given, out, precision);
    return {std::move(out), std::move(verdicts.faults), verdicts.share_of_tolerance, on_slowest_rank(replies)};
  }

  RankTeam& team_;
  std::string tier_;
  // Of the last dispatch.
  RoutedTokens batch_;
  ExpertPlacement placed_;
  std::vector<TokenShare> shares_;
  std::vector<Receipt> receipts_;
  bool takes_slots_ = false;
};

}  // namespace

int world_size() { return rank_team() == nullptr ? 0 : rank_team()->size(); }

TierInfo open_exchange(const std::string& tier) {
  if (rank_team() == nullptr)
    return {.unavailable = "it needs ranks that are processes: put `torchrun --nproc-per-node N --no-python` first"};
  std::vector<TierInfo> infos(world_size());
  rank_team()->together([&](int rank, WorkerClient& worker) { infos[rank] = worker.open(tier, stage_of(stage_name)); });
  const auto unable = std::ranges::find_if(infos, [](const TierInfo& info) { return !info.unavailable.empty(); });
  return unable == infos.end() ? infos.front() : *unable;
}

std::unique_ptr<Exchange> process_exchange(const std::string& tier) {
  return std::make_unique<ProcessExchange>(*rank_team(), tier);
}

}  // namespace routerlab::layer
