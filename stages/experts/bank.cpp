#include "stages/experts/bank.h"

#include "core/support/content_hash.h"

namespace routerlab::experts {
namespace {

constexpr int64_t most_kept_values = int64_t{1} << 26;  // of 12 bytes

}  // namespace

Experts Bank::of(const Share& share) {
  const ExpertPlacement runs{all_.spec.experts, share.ranks, Placement::contiguous};
  const int first = runs.first_on(share.rank), count = runs.count_on(share.rank);
  if (share.placement == Placement::contiguous || share.ranks == 1) return all_.run(first, count);
  if (!dealt_.contains(share.ranks)) {
    std::vector<int64_t> order;
    for (int rank = 0; rank < share.ranks; ++rank) {
      for (int expert = rank; expert < runs.experts; expert += share.ranks) order.push_back(expert);
    }
    dealt_[share.ranks] = all_.gathered(order);
  }
  return dealt_[share.ranks].run(first, count);
}

int64_t Bank::global_id(const Share& share, int32_t local) const {
  return RankExperts({all_.spec.experts, share.ranks, share.placement}, share.rank).global_id(local);
}

std::vector<std::shared_ptr<const SlotRow>> Bank::rows(std::span<const Pair> pairs, DType precision) {
  if (std::ssize(rows_) * all_.spec.hidden > most_kept_values) rows_.clear();
  std::vector<const std::shared_ptr<const SlotRow>*> places;
  std::vector<std::shared_ptr<const SlotRow>*> new_places;
  std::vector<Pair> new_pairs;
  for (const Pair& pair : pairs) {
    const std::string_view bytes(reinterpret_cast<const char*>(pair.x.data()), pair.x.size_bytes());
    const auto [entry, is_new] = rows_.try_emplace({pair.expert, precision, ContentHash().add(bytes).hex()});
    places.push_back(&entry->second);
    if (!is_new) continue;
    new_places.push_back(&entry->second);
    new_pairs.push_back(pair);
  }
  for (size_t i = 0; SlotRow & row : reference_rows(all_, Formula::of(all_.spec), new_pairs, precision))
    *new_places[i++] = std::make_shared<const SlotRow>(std::move(row));
  std::vector<std::shared_ptr<const SlotRow>> found;
  found.reserve(places.size());
  for (const auto* place : places) found.push_back(*place);
  return found;
}

}  // namespace routerlab::experts
