#include "stages/route/recordings/pairing.h"

#include <algorithm>
#include <set>

#include "core/support/error.h"
#include "core/support/progress.h"
#include "core/support/text.h"
#include "verify/shards/chunks.h"

namespace routerlab {
namespace {

constexpr int64_t aligned_tokens = int64_t{1} << 20;  // beyond them the last shift is taken to hold
constexpr int64_t sampled_tokens = 4096;              // decide all else
constexpr int64_t fewest_to_call_unrelated = 16;

struct IdTables {
  Matrix routes, token_ids;
};

Matrix stacked(const std::vector<Matrix>& pieces) {
  std::vector<int32_t> all;
  for (const Matrix& piece : pieces) {
    for (int64_t row = 0; piece && row < piece.rows(); ++row)
      std::ranges::copy(piece.row<int32_t>(row), std::back_inserter(all));
  }
  return all.empty() ? Matrix()
                     : Matrix::from_integers(std::ssize(all) / pieces[0].columns(), pieces[0].columns(), all);
}

IdTables read_tables(const RecordedLayer& layer, int64_t most) {
  const auto read = layer.open();
  std::vector<Matrix> routes, token_ids;
  for (int64_t token = 0; token < std::min(most, layer.tokens); token += usual_chunk_tokens) {
    const RecordedRows rows = read(token, usual_chunk_tokens);
    routes.push_back(rows.routes());
    if (rows.fixture) token_ids.push_back(rows.fixture->tokens.token_ids);
  }
  return {stacked(routes), stacked(token_ids)};
}

std::string layers_text(const std::vector<std::string>& numbers) {
  std::set<int64_t> all;
  for (const std::string& number : numbers) {
    if (const auto parsed = parse_integer(number)) all.insert(*parsed);
  }
  if (all.size() < numbers.size()) return numbers.size() == 1 ? "this layer" : counted(std::ssize(numbers), "layer");
  return fmt::format("layer{} {}", all.size() == 1 ? "" : "s", format_number_list({all.begin(), all.end()}));
}

class Pairer {
 public:
  Pairer(const RecordedSide& first, const RecordedSide& second) : first_(first), second_(second) {}

  Pairing pair() && {
    pair_by_number();
    drop_empty_layers();
    if (pairing_.layers.empty()) return std::move(pairing_);
    align();
    std::vector<std::string> moved, renumbered, unrelated;
    for (LayerPair& pair : pairing_.layers) {
      show_progress("matching layer " + pair.first->number);
      if (const std::string text = find_other_layer(pair); !text.empty()) moved.push_back(text);
      auto [ours, theirs] = rows_of(*pair.first, *pair.second);
      if (pair.renumbers_first()) std::swap(ours, theirs);
      const double found = mismatch(ours, theirs).value_or(0);
      if (found == 0) continue;
      pair.numbers = find_renumbering(ours, theirs).value_or(Renumbering());
      if (!pair.numbers.empty()) renumbered.push_back(pair.first->number);
      pair.is_unrelated = pair.numbers.empty() && ours.rows() >= fewest_to_call_unrelated &&
                          found > 0.7 * mismatch(ours, theirs, ours.rows() / 2).value_or(1);
      if (pair.is_unrelated) unrelated.push_back(pair.first->number);
    }
    report_layers(moved, renumbered, unrelated);
    return std::move(pairing_);
  }

 private:
  void add(const char* kind, std::string text) { pairing_.mismatches.push_back({kind, std::move(text)}); }

  const Matrix& sample(const RecordedLayer& layer) {
    // A late start of one side must not leave the samples without common tokens.
    const int64_t lead = std::abs(first_.front().tokens - second_.front().tokens);
    if (!samples_.contains(&layer))
      samples_[&layer] = read_tables(layer, sampled_tokens + std::min(lead, 16 * sampled_tokens)).routes;
    return samples_[&layer];
  }

  std::pair<Matrix, Matrix> rows_of(const RecordedLayer& ours, const RecordedLayer& theirs) {
    return aligned_rows(sample(ours), sample(theirs), pairing_.tokens, sampled_tokens);
  }

  bool is_empty(const RecordedLayer& layer) {
    const Matrix& routes = sample(layer);
    const std::span all(routes.row<int32_t>(0).data(), routes.rows() * routes.columns());
    return std::ranges::max(all) <= 0 && (layer.top_k > 1 || routes.rows() >= fewest_to_call_unrelated);
  }

  void pair_by_number() {
    if (first_.size() == 1 && second_.size() == 1) return pairing_.layers.push_back({&first_[0], &second_[0]});
    // A dump's axis may count only the layers that have experts.
    const auto is_short_axis = [&](const RecordedSide& dump, const RecordedSide& files) {
      return dump[0].is_bare() && dump.size() == files.size() &&
             parse_integer(files.back().number).value_or(INT64_MAX) >= std::ssize(dump);
    };
    const bool in_order = is_short_axis(first_, second_) || is_short_axis(second_, first_);
    for (size_t i = 0; i < first_.size(); ++i) {
      const auto same = in_order ? second_.begin() + std::ssize(pairing_.layers)
                                 : std::ranges::find(second_, first_[i].number, &RecordedLayer::number);
      if (same != second_.end()) pairing_.layers.push_back({&first_[i], &*same});
    }
    // A lone layer without a number finds its partner by its routes.
    if (pairing_.layers.empty() && std::min(first_.size(), second_.size()) == 1) {
      const auto filled = [&](const RecordedSide& side) {
        const auto found = std::ranges::find_if(side, [&](const RecordedLayer& one) { return !is_empty(one); });
        return found == side.end() ? &side.front() : &*found;
      };
      pairing_.layers.push_back({filled(first_), filled(second_)});
      is_guess_ = true;
    }
    if (pairing_.layers.empty())
      throw bad_input("{} and {} have no layer's number in common: record the same layers", first_[0].path,
                      second_[0].path);
    if (pairing_.layers.size() < std::max(first_.size(), second_.size())) {
      pairing_.notes.push_back(fmt::format("The first side has {}, and the second {}",
                                           counted(std::ssize(first_), "layer"), second_.size()));
    }
  }

  void drop_empty_layers() {
    std::vector<std::string> empty[2];
    std::erase_if(pairing_.layers, [&](const LayerPair& pair) {
      if (pair.first->top_k != pair.second->top_k) {
        throw bad_input("{} has {} a token, and {} has {}: give the same model's routes", pair.first->path,
                        counted(pair.first->top_k, "expert"), pair.second->path, pair.second->top_k);
      }
      const bool ours = is_empty(*pair.first), theirs = is_empty(*pair.second);
      // In two dumps, that is a layer without experts.
      if (ours != theirs || (ours && !pair.first->is_bare())) empty[ours ? 0 : 1].push_back(pair.first->number);
      return ours || theirs;
    });
    for (const int side : {0, 1}) {
      if (empty[side].empty()) continue;
      add("zeros", fmt::format("The {} side's ids are all zero in {}, so nothing was captured there. A server's back "
                               "end can bypass the router that records them.",
                               side == 0 ? "first" : "second", layers_text(empty[side])));
    }
    if (pairing_.layers.empty() && pairing_.mismatches.empty())
      add("zeros", "Both sides' ids are all zero, so nothing was captured.");
  }

  void align() {
    const LayerPair& pair = pairing_.layers.front();
    const int64_t ours = pair.first->tokens, theirs = pair.second->tokens;
    const IdTables a = read_tables(*pair.first, aligned_tokens), b = read_tables(*pair.second, aligned_tokens);
    const bool by_token_ids = a.token_ids && b.token_ids;
    pairing_.tokens = by_token_ids ? align_tokens(a.token_ids, b.token_ids, ours, theirs)
                                   : align_tokens(a.routes, b.routes, ours, theirs);
    const auto shifted = std::ranges::find_if(pairing_.tokens, [](const Stretch& one) { return one.shift != 0; });
    if (shifted != pairing_.tokens.end()) {
      const auto more = pairing_.tokens.end() - shifted - 1;
      add("shift",
          fmt::format("The sides are {} apart, as their {} show: token {} of the first is token {} of the second{}. "
                      "They were lined up before they were compared.",
                      counted(std::abs(shifted->shift), "token"), by_token_ids ? "token ids" : "routes", shifted->first,
                      shifted->first + shifted->shift,
                      more > 0 ? fmt::format(", and the shift changes {} after that", counted(more, "time")) : ""));
    } else if (std::abs(ours - theirs) == 1) {
      pairing_.notes.push_back(
          fmt::format("The {} side lacks the last token, as a server's dump does", ours < theirs ? "first" : "second"));
    } else if (ours != theirs) {
      add("length", fmt::format("The first side has {}, and the second {}. Only those of both were compared.",
                                counted(ours, "token"), with_commas(theirs)));
    }
    if (!by_token_ids) return;
    const auto [our_text, their_text] = aligned_rows(a.token_ids, b.token_ids, pairing_.tokens, aligned_tokens);
    const double share = mismatch(our_text, their_text).value_or(0);
    if (share > 0) {
      add("text", fmt::format("{:.3g}% of the token ids differ. Those tokens were left out, but they change the hidden "
                              "states of all that follow them.",
                              100 * share));
    }
  }

  // Returns what it changed, or nothing.
  std::string find_other_layer(LayerPair& pair) {
    const auto mismatch_of = [&](const LayerPair& one) {
      if (one.first->top_k != one.second->top_k) return 1.0;
      const auto [ours, theirs] = rows_of(*one.first, *one.second);
      return mismatch(ours, theirs).value_or(1);
    };
    const double before = mismatch_of(pair);
    const bool moves_first = second_.size() == 1;
    for (const RecordedLayer& layer : moves_first ? first_ : second_) {
      const LayerPair other{moves_first ? &layer : pair.first, moves_first ? pair.second : &layer};
      if (explains(before, 1) || !explains(mismatch_of(other), before)) continue;
      pair = other;
      if (is_guess_) return {};
      return fmt::format("layer {} of the first side is layer {} of the second", pair.first->number,
                         pair.second->number);
    }
    return {};
  }

  void report_layers(const std::vector<std::string>& moved, const std::vector<std::string>& renumbered,
                     const std::vector<std::string>& unrelated) {
    const LayerPair& front = pairing_.layers.front();
    if (!moved.empty()) {
      add("layer",
          fmt::format("By its routes, {}{}. They were compared so.", moved.front(),
                      moved.size() > 1 ? fmt::format(", and {} more are out of place", moved.size() - 1) : ""));
    } else if (first_.size() + second_.size() == 2 && !unrelated.empty() && !front.first->number.empty() &&
               !front.second->number.empty() && front.first->number != front.second->number) {
      return add("layer", fmt::format("The first side is of layer {}, and the second of layer {}: give the same layer.",
                                      front.first->number, front.second->number));
    }
    if (!renumbered.empty()) {
      const LayerPair& pair = *std::ranges::find_if(pairing_.layers, [](auto& one) { return !one.numbers.empty(); });
      const auto example = std::ranges::find_if(pair.numbers, [](auto& one) { return one.first != one.second; });
      add("renumbered",
          fmt::format(
              "The {} side numbers the experts differently in {}{}, as the physical ids of a balanced server do. "
              "They were mapped back before they were compared.",
              pair.renumbers_first() ? "first" : "second", layers_text(renumbered),
              example == pair.numbers.end()
                  ? ""
                  : fmt::format(" (its {} is the other's {})", example->first, example->second)));
    }
    if (!unrelated.empty()) {
      add("unrelated",
          fmt::format("In {} the routes agree little better than by chance. One side is probably of another "
                      "layer, another model or other tokens.",
                      layers_text(unrelated)));
    }
  }

  const RecordedSide &first_, &second_;
  bool is_guess_ = false;
  std::map<const RecordedLayer*, Matrix> samples_;
  Pairing pairing_;
};

}  // namespace

Pairing pair_sides(const RecordedSide& first, const RecordedSide& second) { return Pairer(first, second).pair(); }

}  // namespace routerlab
