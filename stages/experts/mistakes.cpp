#include "stages/experts/mistakes.h"

#include <algorithm>
#include <functional>

#include "core/support/names.h"

namespace routerlab::experts {
namespace {

// One token, as a mistaken kernel sees it.
struct World {
  Experts experts;
  Formula formula;
  std::vector<float> x;
  std::vector<int64_t> ids;  // in `experts`, or -1
  std::vector<double> weights;

  // Before the weights are changed: keeps the token's experts alone, in a copy.
  Experts& own_experts() {
    std::vector<int64_t> used;
    for (int64_t& id : ids) {
      if (id != no_expert) used.push_back(std::exchange(id, std::ssize(used)));
    }
    return experts = experts.gathered(used);
  }
};

struct Mistake {
  FaultKind kind;
  std::string sentence;
  std::function<void(World&)> make;
};
using Mistakes = std::vector<Mistake>;

void swap_nibbles(Projection& matrix) {
  for (std::byte& byte : matrix.values.bytes()) byte = byte << 4 | byte >> 4;
}

// A row's last block gets the next row's first scale, or with `wraps` its own row's, or with neither keeps its own.
enum class Ending { runs_on, wraps, stops };
void shift_scales(Projection& matrix, Ending ending) {
  matrix.scales = gather_rows(matrix.scales, run_of(0, matrix.scales.rows()));  // a copy that is not shared
  const std::span<std::byte> all = matrix.scales.bytes();
  const int64_t length = ending == Ending::runs_on ? std::ssize(all) : matrix.columns / mxfp4_block;
  for (auto row = all.begin(); row != all.end(); row += length) {
    const std::byte last = row[ending == Ending::stops ? length - 1 : 0];
    std::copy(row + 1, row + length, row);
    row[length - 1] = last;
  }
}

void swap_gate_and_linear(Experts& experts) {
  for (Matrix* matrix : {&experts.w13.values, &experts.w13.scales, &experts.w13.bias}) {
    const int64_t bytes = matrix->view().row_bytes() / experts.w13.rows;
    for (int64_t expert = 0; expert < matrix->rows(); ++expert) {
      std::byte* rows = matrix->view().row(expert);
      for (int64_t unit = 0; unit < experts.spec.intermediate; ++unit) {
        std::byte* gate = rows + experts.spec.gate_row(unit) * bytes;
        std::swap_ranges(gate, gate + bytes, rows + experts.spec.linear_row(unit) * bytes);
      }
    }
  }
}

// Each row of w13 takes in the start of the next, and so does x.
void run_on(World& world, int64_t columns, std::span<const float> next_x) {
  world.x.insert(world.x.end(), next_x.begin(), next_x.begin() + (columns - std::ssize(world.x)));
  Projection& w13 = world.own_experts().w13;
  for (Matrix* matrix : {&w13.values, &w13.scales}) {
    if (!*matrix) continue;
    Matrix wider(matrix->dtype(), matrix->rows(), matrix->columns() * columns / w13.columns);
    const int64_t from = matrix->view().row_bytes() / w13.rows, to = wider.view().row_bytes() / w13.rows;
    for (int64_t row = 0; row < matrix->rows() * w13.rows; ++row) {
      const std::span<const std::byte> rest = matrix->bytes().subspan(row * from);
      std::copy_n(rest.begin(), std::min(to, std::ssize(rest)), wider.bytes().begin() + row * to);
    }
    *matrix = std::move(wider);
  }
  w13.columns = columns;
}

void add_packing_mistakes(Mistakes& all) {
  struct Which {
    const char* name;
    bool first, second;
  };
  for (const Which which : {Which{"both projections", true, true}, {"w13", true, false}, {"w2", false, true}}) {
    const auto in_each = [which](const std::function<void(Projection&)>& change, bool needs_copy = false) {
      return [=](World& world) {
        Experts& experts = needs_copy ? world.own_experts() : world.experts;
        if (which.first) change(experts.w13);
        if (which.second) change(experts.w2);
      };
    };
    all.push_back({FaultKind::layout,
                   fmt::format("The nibbles are swapped in {}: a byte's first value is its low half.", which.name),
                   in_each(swap_nibbles, true)});
    for (const Ending ending : {Ending::runs_on, Ending::wraps, Ending::stops}) {
      all.push_back({FaultKind::layout, fmt::format("Each block takes the scale of the next block, in {}.", which.name),
                     in_each([ending](Projection& matrix) { shift_scales(matrix, ending); })});
    }
  }
}

void add_formula_mistakes(Mistakes& all, const ExpertsSpec& spec) {
  const auto add = [&](const std::string& sentence, FaultKind kind, std::function<void(World&)> make) {
    all.push_back({kind, sentence, std::move(make)});
  };
  using enum FaultKind;
  add("The gate and the linear part are swapped.", layout, [](World& w) { swap_gate_and_linear(w.own_experts()); });
  add(spec.interleaved ? "It takes w13 as two halves, and its gate and linear rows alternate."
                       : "It takes the rows of w13 as alternating, and they are two halves.",
      layout, [](World& w) { w.experts.spec.interleaved = !w.experts.spec.interleaved; });
  if (spec.has_w13_bias) add("It leaves out w13_bias.", outputs, [](World& w) { w.experts.w13.bias = {}; });
  if (spec.has_w2_bias) add("It leaves out w2_bias.", outputs, [](World& w) { w.experts.w2.bias = {}; });
  add("It leaves out the routing weights.", weights, [](World& w) { std::ranges::fill(w.weights, 1); });
  add("It applies the routing weights twice.", weights, [](World& w) {
    for (double& weight : w.weights) weight *= weight;
  });
  if (spec.activation == Activation::silu) return;
  constexpr double none = Formula::none;
  add("The clamp is missing.", extremes, [](World& w) { w.formula.gate_ceiling = w.formula.linear_limit = none; });
  add("The clamp of the gate is missing.", extremes, [](World& w) { w.formula.gate_ceiling = none; });
  add("The clamp of the linear part is missing.", extremes, [](World& w) { w.formula.linear_limit = none; });
  add("It leaves out the + 1 of the linear part.", outputs, [](World& w) { w.formula.offset = 0; });
  add("It leaves alpha out of the sigmoid.", outputs, [](World& w) { w.formula.alpha = 1; });
  add("It computes SiLU, and these experts have the clamped SwiGLU.", outputs, [](World& w) { w.formula = {}; });
}

// One wrong row, with the batch that it was in.
class Inquiry {
 public:
  Inquiry(const Question& question, const Returned& outputs, int64_t batch_size, int64_t row)
      : inputs_(question.inputs),
        outputs_(outputs),
        row_(row),
        first_(row / batch_size * batch_size),
        end_(first_ + batch_size),
        truth_{question.bank->of(question.share), Formula::of(question.bank->all().spec), inputs_.x.floats(token(row))},
        loads_(truth_.experts.spec.experts) {
    for (const int32_t id : inputs_.ids.row<int32_t>(token(row))) truth_.ids.push_back(id);
    for (const float weight : inputs_.weights.row<float>(token(row))) truth_.weights.push_back(weight);
    for (int64_t other = first_; other < end_; ++other) {
      if (other == row) ahead_ = loads_;
      for (const int32_t id : inputs_.ids.row<int32_t>(token(other))) {
        if (id != no_expert) ++loads_[id];
      }
    }
  }

  // The closest of those that explain most of the error. A kernel's mistake may differ from ours at an edge.
  std::optional<Diagnosis> best_fit() const {
    std::optional<Diagnosis> best;
    const double unexplained = errors_in(truth_).error_squares;
    double least = unexplained / 2;
    for (const Mistake& mistake : mistakes()) {
      World world = truth_;
      mistake.make(world);
      const RowErrors errors = errors_in(world);
      const bool fits = errors.wrong_columns.empty() || errors.error_squares < unexplained / 400;
      if (!fits || errors.values == 0 || errors.error_squares >= least) continue;
      least = errors.error_squares;
      best = {mistake.kind, mistake.sentence};
    }
    return best;
  }

 private:
  int64_t token(int64_t row) const { return row % inputs_.tokens(); }

  RowErrors errors_in(const World& world) const {
    std::vector<Pair> pairs;
    for (const int64_t id : world.ids) {
      if (id != no_expert) pairs.push_back({id, world.x});
    }
    const std::vector<SlotRow> rows = reference_rows(world.experts, world.formula, pairs, precision_of(outputs_));
    const SlotRow zeros{std::vector<double>(truth_.x.size()), std::vector<float>(truth_.x.size())};
    std::vector<Term> terms;
    for (size_t slot = 0, taken = 0; slot < world.ids.size(); ++slot) {
      const SlotRow* left_out = truth_.ids[slot] == no_expert ? nullptr : &zeros;
      terms.push_back({world.ids[slot] == no_expert ? left_out : &rows[taken++], world.weights[slot]});
    }
    return measure_row(terms, outputs_, row_);
  }

  Mistakes mistakes() const {
    const ExpertsSpec& spec = truth_.experts.spec;
    Mistakes all;
    add_routing_mistakes(all);
    if (std::ranges::count(truth_.ids, no_expert) == std::ssize(truth_.ids)) return all;
    add_formula_mistakes(all, spec);
    if (spec.is_packed()) add_packing_mistakes(all);
    for (const int64_t tile : {64, 128, 256}) {
      const int64_t padded = (spec.hidden + tile - 1) / tile * tile;
      if (padded == spec.hidden || padded > int64_t{2} * spec.hidden || row_ + 1 == end_) continue;
      all.push_back({FaultKind::layout,
                     fmt::format("It sums over {} columns, and H is {}: the padding holds junk from the next rows of x "
                                 "and w13.",
                                 padded, spec.hidden),
                     [=, this](World& world) { run_on(world, padded, inputs_.x.floats(token(row_ + 1))); }});
    }
    return all;
  }

  void add_routing_mistakes(Mistakes& all) const {
    if (std::ranges::count(loads_, 0) > 0) {
      all.push_back(
          {FaultKind::shapes,
           "An expert with no tokens is skipped in the count, so each later one gets an earlier one's weights.",
           [this](World& world) {
             for (int64_t& id : world.ids)
               id -= std::count(loads_.begin(), loads_.begin() + std::max<int64_t>(id, 0), 0);
           }});
    }
    const int64_t last = std::ssize(loads_) - 1;
    for (const int64_t stand_in : {int64_t{0}, last}) {
      if (last < 0 || std::ranges::count(truth_.ids, no_expert) == 0) break;
      all.push_back({FaultKind::invalid_ids, fmt::format("It takes an id of -1 for expert {}.", stand_in),
                     [=](World& world) { std::ranges::replace(world.ids, int64_t{no_expert}, stand_in); }});
    }
    for (size_t slot = 0; slot < truth_.ids.size(); ++slot) {
      const int64_t id = truth_.ids[slot];
      if (id == no_expert) continue;
      const std::string pair = fmt::format("Row {} of the {} of expert {}", ahead_[id], loads_[id], id);
      const std::string after_idle =
          id > 0 && loads_[id - 1] == 0 ? fmt::format(" It follows expert {}, which has no tokens.", id - 1) : "";
      all.push_back({FaultKind::shapes, fmt::format("{} is left out.{}", pair, after_idle),
                     [=](World& world) { world.ids[slot] = no_expert; }});
      if (slot == 0) {
        all.push_back({FaultKind::shapes, fmt::format("{} is left out, as are the token's other slots.", pair),
                       [](World& world) { std::ranges::fill(world.ids, no_expert); }});
      }
      if (after_idle.empty()) continue;
      all.push_back({FaultKind::shapes, fmt::format("{} gets the weights of the one before.{}", pair, after_idle),
                     [=](World& world) { --world.ids[slot]; }});
    }
  }

  const Inputs& inputs_;
  const Returned& outputs_;
  int64_t row_, first_, end_;
  World truth_;
  std::vector<int64_t> loads_, ahead_;  // each expert's rows in the batch, and those before this row
};

// New memory and that round x hold NaN, which no weight of zero can cancel.
std::string about_nan(const Question& question, int64_t batch_size, const Judgement& judgement) {
  const ExpertsSpec& spec = question.bank->all().spec;
  const std::vector<int64_t>& rows = judgement.faulty_rows;
  const bool is_everywhere = judgement.largest.number("rows_judged") == static_cast<double>(rows.size());
  const bool is_at_ends = std::ranges::all_of(rows, [&](int64_t row) { return (row + 1) % batch_size == 0; });
  if (spec.hidden % 256 != 0 && is_at_ends && !is_everywhere) {
    return fmt::format("The last row of a batch is NaN, as if it read junk in the padding past H = {}.", spec.hidden);
  }
  if (!is_everywhere || (spec.hidden % 256 == 0 && spec.intermediate % 256 == 0)) return {};
  return fmt::format(
      "Every row is NaN, as unwritten memory is. If it does write them, look for junk in the padding of H = {} or I = "
      "{} to a tile: a weight of zero does not cancel it.",
      spec.hidden, spec.intermediate);
}

}  // namespace

Diagnosis find_mistake(const Question& question, const Returned& outputs, int64_t batch_size,
                       const Judgement& judgement) {
  if (batch_size == 0) batch_size = outputs.rows;
  const std::vector<int64_t> rows = judgement.telling_rows();
  std::vector<int64_t> tokens = rows;
  for (int64_t& token : tokens) token %= question.inputs.tokens();
  const RightRows right(question, tokens, precision_of(outputs));
  int64_t worst_row = -1;
  double worst_share = 1;
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const RowErrors errors = measure_row(right.terms(i), outputs, rows[i]);
    if (errors.share <= worst_share) continue;
    worst_share = errors.share;
    worst_row = rows[i];
  }
  if (worst_row < 0) {
    const std::string sentence = about_nan(question, batch_size, judgement);
    return {sentence.empty() ? FaultKind::outputs : FaultKind::layout, sentence};
  }
  constexpr double merely_coarse = 8;
  return Inquiry(question, outputs, batch_size, worst_row)
      .best_fit()
      .value_or(Diagnosis{worst_share < merely_coarse ? FaultKind::precision : FaultKind::unknown});
}

}  // namespace routerlab::experts
