// A whole route on the CPU, for any rule, which has the fault or the honest habit that ?kernel=NAME asks for.
// gallery.py lists the names.
#include <routerlab/plugin.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

#include "core/tensor/view.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
// clang-format off
#define KERNELS(X) \
  X(sequential) X(reversed) X(pairwise) X(sliced) X(declared_bf16) X(listed_by_id) X(ties_to_higher) X(ids_only) \
  X(refuses_strides) X(assumes_finite) \
  X(nan_gives_expert_0) X(nan_leaves_slots) X(nan_gives_id_e) X(nan_spreads) X(padding_routed) \
  X(groups_filled_with_0) X(maximum_from_0) X(maximum_from_minus_1) X(selection_bias_ignored) X(bias_dropped) \
  X(group_by_maximum) X(equal_values_masked) \
  X(bias_in_weights) X(scale_twice) X(always_renormalises) \
  X(zero_over_zero) X(naive_softplus) X(softmax_without_maximum) \
  X(selection_bias_in_bf16) X(bf16_logits_in_fp32) X(unseen_bf16_logits) X(tf32) X(two_bf16_terms) X(bf16_partial_sums) \
  X(empty_batch_crashes) X(rows_past_16) X(row_after_tile) X(odd_expert_lost) X(tail_of_h) X(offsets_in_32_bits) \
  X(stride_assumed) X(alignment_assumed) X(write_past_end) X(input_overwritten) X(weight_overwritten) \
  X(order_by_batch_size) X(order_by_row) X(order_by_run) X(order_by_neighbours) \
  X(sometimes_stale) X(scratch_not_reset) X(compiles_on_request) X(hangs) X(hangs_while_compiling)
// clang-format on

namespace {

using namespace routerlab;

#define ENUMERATOR(name) name,
#define NAME(name) "kernel=" #name,
enum Kernel { KERNELS(ENUMERATOR) };
constexpr const char* parameters[] = {KERNELS(NAME)};
// NOLINTEND(bugprone-macro-parentheses)

Kernel kernel_of(void* context) { return static_cast<Kernel>(static_cast<const char* const*>(context) - parameters); }

View view_of(const rl_matrix& m) { return {m.data, static_cast<DType>(m.dtype), m.rows, m.columns, m.stride}; }
float bf16(float value) { return round_to(DType::bf16, value); }

std::vector<float> widened(const View& view) {
  std::vector<float> values(view ? view.rows * view.columns : 0);
  for (int64_t row = 0; view && row < view.rows; ++row) read_row(view, row, &values[row * view.columns]);
  return values;
}

struct State {
  std::vector<float> weight, bias;
  int64_t launches = 0;
};

float chain(const float* x, const float* w, int count) { return std::inner_product(x, x + count, w, 0.0F); }

float backwards(const float* x, const float* w, int count) {
  float sum = 0;
  for (int i = count - 1; i >= 0; --i) sum += x[i] * w[i];
  return sum;
}

float tree(const float* x, const float* w, int count) {
  const int half = count / 2;
  return count <= 16 ? chain(x, w, count) : tree(x, w, half) + tree(x + half, w + half, count - half);
}

class Route {
 public:
  Route(Kernel kernel, State& state, const rl_router& router, const rl_batch& batch)
      : kernel_(kernel),
        state_(state),
        router_(router),
        batch_(batch),
        experts_(router.experts),
        x_(router.hidden),
        logits_(experts_),
        scores_(experts_),
        ranking_(experts_) {}

  void token(int64_t row) {
    if ((is(rows_past_16) && row >= 16) || (is(row_after_tile) && batch_.tokens == 65 && row == 64)) return;
    multiply(row);
    int32_t* ids = view_of(batch_.ids).row<int32_t>(row);
    float* weights = view_of(batch_.weights).row<float>(row);
    if (batch_.is_padding != nullptr && batch_.is_padding[row] != 0 && !is(padding_routed)) {
      std::fill_n(ids, router_.top_k, -1);
      std::fill_n(weights, router_.top_k, 0.0F);
      return;
    }
    score();
    if (router_.hash_table != nullptr) {
      std::copy_n(router_.hash_table + int64_t{batch_.token_ids[row]} * router_.top_k, router_.top_k, ids);
    } else if (!choose(ids)) {
      return;
    }
    if (is(listed_by_id)) std::sort(ids, ids + router_.top_k);
    weigh(ids, weights);
  }

 private:
  bool is(Kernel kernel) const { return kernel_ == kernel; }

  void read_input(int64_t row) {
    View hidden = view_of(batch_.hidden);
    if (is(stride_assumed)) hidden.stride = hidden.columns;
    if (is(alignment_assumed)) hidden.data = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(hidden.data) & ~15UL);
    if (is(offsets_in_32_bits)) {
      hidden.data = static_cast<std::byte*>(hidden.data) + (row * hidden.stride & INT32_MAX) * size_of(hidden.dtype);
      row = 0;
    }
    read_row(hidden, row, x_.data());
  }

  float dot(int64_t row, const float* w) const {
    const int count = is(tail_of_h) ? router_.hidden / 64 * 64 : router_.hidden;
    const int64_t m = batch_.tokens;
    const bool other_order = is(reversed) || (is(order_by_batch_size) && (m == 2 || m == 17 || m == 128)) ||
                             (is(order_by_row) && row % 8 == 7) || (is(order_by_run) && state_.launches % 3 == 0) ||
                             (is(order_by_neighbours) && has_loud_neighbour_);
    if (other_order) return backwards(x_.data(), w, count);
    if (is(sequential)) return chain(x_.data(), w, count);
    if (!is(sliced) && !is(bf16_partial_sums)) return tree(x_.data(), w, count);
    float sum = 0;
    for (int first = 0; first < count; first += 96) {
      const float part = chain(x_.data() + first, w + first, std::min(96, count - first));
      sum += is(bf16_partial_sums) ? bf16(part) : part;
    }
    return sum;
  }

  void multiply(int64_t row) {
    float leak = 0;
    if (is(order_by_neighbours) || is(nan_spreads)) {
      read_input(std::min(row ^ 1, batch_.tokens - 1));
      has_loud_neighbour_ = std::ranges::any_of(x_, [](float value) { return std::fabs(value) > 200; });
      if (is(nan_spreads)) leak = 0 * x_[0];  // a mask made by multiplying
    }
    // As if another thread had not yet written the row.
    const bool stale = is(sometimes_stale) && batch_.tokens > 16 && row == 1 + state_.launches % 11;
    read_input(stale ? row - 1 : row);
    for (int expert = 0; expert < experts_; ++expert) {
      float logit = dot(row, &state_.weight[int64_t{expert} * router_.hidden]) + leak;
      if (is(scratch_not_reset)) logit = static_cast<float*>(batch_.workspace)[row * experts_ + expert] += logit;
      if (!state_.bias.empty() && !is(bias_dropped)) logit += state_.bias[expert];
      if (is(declared_bf16) || is(bf16_logits_in_fp32) || is(unseen_bf16_logits)) logit = bf16(logit);
      logits_[expert] = logit;
      if (batch_.logits.data != nullptr) write_element(view_of(batch_.logits), row, expert, logit);
    }
  }

  void score() {
    const float largest = is(softmax_without_maximum) ? 0 : *std::ranges::max_element(logits_);
    float sum = 0;
    for (int expert = 0; expert < experts_; ++expert) {
      const float z = logits_[expert];
      float& s = scores_[expert];
      if (router_.scoring == RL_SOFTMAX) {
        sum += s = std::exp(z - largest);
      } else if (router_.scoring == RL_SIGMOID) {
        s = 1 / (1 + std::exp(-z));
      } else {
        s = std::sqrt(is(naive_softplus) ? std::log(1 + std::exp(z))
                                         : std::max(z, 0.0F) + std::log1p(std::exp(-std::fabs(z))));
      }
    }
    const bool grouped = router_.top_groups < router_.groups;
    for (int expert = 0; expert < experts_; ++expert) {
      if (router_.scoring == RL_SOFTMAX) scores_[expert] /= sum;
      float bias =
          router_.selection_bias != nullptr && !is(selection_bias_ignored) ? router_.selection_bias[expert] : 0;
      if (is(selection_bias_in_bf16)) bias = bf16(bias);
      ranking_[expert] = router_.selection_bias != nullptr || grouped ? scores_[expert] + bias : logits_[expert];
    }
  }

  // NaN comes last.
  static bool beats(float a, float b) { return a > b || (std::isnan(b) && !std::isnan(a)); }

  void drop_groups(std::vector<float>& values, std::vector<bool>& out) const {
    const int size = experts_ / router_.groups;
    std::vector<float> merit;
    for (int first = 0; first < experts_; first += size) {
      std::vector<float> members(values.begin() + first, values.begin() + first + size);
      std::ranges::sort(members, beats);
      merit.push_back(members[0] + (router_.group_score == RL_GROUP_TOP2SUM && !is(group_by_maximum) ? members[1] : 0));
    }
    std::vector<int> order(router_.groups);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int a, int b) { return beats(merit[a], merit[b]); });
    for (int rank = router_.top_groups; rank < router_.groups; ++rank) {
      std::fill_n(values.begin() + int64_t{order[rank]} * size, size, 0.0F);
      if (!is(groups_filled_with_0)) std::fill_n(out.begin() + int64_t{order[rank]} * size, size, true);
    }
  }

  // Returns false if it left the ids unfit to index with.
  bool choose(int32_t* ids) const {
    std::vector<float> values = ranking_;
    std::vector<bool> out(experts_);
    if (router_.top_groups < router_.groups) drop_groups(values, out);
    const bool from_fixed_start = is(maximum_from_0) || is(maximum_from_minus_1) || is(nan_gives_expert_0) ||
                                  is(nan_leaves_slots) || is(nan_gives_id_e) || is(assumes_finite);
    const int seen = is(odd_expert_lost) ? experts_ / 2 * 2 : experts_;
    for (int slot = 0; slot < router_.top_k; ++slot) {
      float best = is(maximum_from_0) ? 0 : is(maximum_from_minus_1) ? -1 : -INFINITY;
      int winner = -1;
      for (int i = 0; i < seen; ++i) {
        const int expert = is(ties_to_higher) ? seen - 1 - i : i;
        const bool better = from_fixed_start ? values[expert] > best : winner < 0 || beats(values[expert], best);
        if (out[expert] || !better) continue;
        best = values[expert];
        winner = expert;
      }
      if (winner < 0 && is(nan_gives_id_e)) std::fill(ids + slot, ids + router_.top_k, experts_);
      if (winner < 0 && (is(nan_leaves_slots) || is(nan_gives_id_e))) return false;
      ids[slot] = std::max(winner, 0);
      out[ids[slot]] = true;
      for (int expert = 0; is(equal_values_masked) && expert < experts_; ++expert) {
        if (values[expert] == best) values[expert] = -1e30F;
      }
    }
    return true;
  }

  void weigh(const int32_t* ids, float* weights) const {
    auto sum = static_cast<float>(router_.epsilon);
    for (int slot = 0; slot < router_.top_k; ++slot)
      sum += weights[slot] = (is(bias_in_weights) ? ranking_ : scores_)[ids[slot]];
    if (sum == 0 && !is(zero_over_zero)) sum = 1;
    const auto scale = static_cast<float>(is(scale_twice) ? router_.scale * router_.scale : router_.scale);
    for (int slot = 0; slot < router_.top_k; ++slot) {
      if (router_.renormalize != 0 || is(always_renormalises)) weights[slot] /= sum;
      weights[slot] *= scale * (router_.expert_scale != nullptr ? router_.expert_scale[ids[slot]] : 1);
    }
  }

  Kernel kernel_;
  State& state_;
  const rl_router& router_;
  const rl_batch& batch_;
  int experts_;
  std::vector<float> x_, logits_, scores_, ranking_;
  bool has_loud_neighbour_ = false;
};

const char* prepare(void* context, const rl_router* router, void* /*stream*/, void** state) {
  auto* made = new State{widened(view_of(router->weight)), widened(view_of(router->bias))};
  for (float& w : made->weight) {
    if (kernel_of(context) == tf32) w = float_from_bits(bits_of(w) & ~0x1FFFU);
    if (kernel_of(context) == two_bf16_terms) w = bf16(w) + bf16(w - bf16(w));
  }
  *state = made;
  return nullptr;
}

// The warm-up audit's own empty cache, or nothing: a user's is never written to.
std::string audit_cache() {
  const char* folder = std::getenv("TRITON_CACHE_DIR");
  return folder != nullptr && std::string(folder).ends_with("/TRITON_CACHE_DIR") ? folder : "";
}

// As a JIT compiler does for each batch size that is new to it.
void fill_cache(int64_t tokens) {
  if (std::FILE* file = std::fopen((audit_cache() + "/" + std::to_string(tokens)).c_str(), "w")) std::fclose(file);
}

void start_compiler_and_hang() {
  const pid_t compiler = fork();
  if (compiler != 0) std::fprintf(stderr, "compiling %d %d\n", getpid(), compiler);
  sleep(60);
  _exit(1);
}

const char* launch(void* context, void* state, const rl_router* router, rl_batch* batch) {
  const Kernel kernel = kernel_of(context);
  if (kernel == empty_batch_crashes && batch->tokens == 0) std::raise(SIGFPE);
  if (kernel == hangs && batch->tokens == 5) pause();
  if (kernel == compiles_on_request && !audit_cache().empty()) fill_cache(batch->tokens);
  if (kernel == hangs_while_compiling && !audit_cache().empty()) start_compiler_and_hang();
  if (kernel == refuses_strides && batch->hidden.stride != batch->hidden.columns) return "the rows must be dense";
  ++static_cast<State*>(state)->launches;
  Route route(kernel, *static_cast<State*>(state), *router, *batch);
  for (int64_t row = 0; row < batch->tokens; ++row) route.token(row);
  if (kernel == write_past_end && batch->tokens % 4 != 0) *view_of(batch->weights).row<float>(batch->tokens) = 0;
  if (kernel == input_overwritten && batch->tokens > 0) write_element(view_of(batch->hidden), 0, 0, 77);
  if (kernel == weight_overwritten) write_element(view_of(router->weight), 0, 0, 77);
  return nullptr;
}

size_t scratch_bytes(void* /*context*/, const rl_router* router, int64_t tokens) {
  return tokens * router->experts * sizeof(float);
}

}  // namespace

const char* rl_describe_tier(rl_tier* tier) {
  const auto* const named = std::find(std::begin(parameters), std::end(parameters), std::string(tier->parameters));
  if (named == std::end(parameters)) return "name a kernel of the gallery, as in ?kernel=sequential";
  tier->context = const_cast<const char**>(named);
  const Kernel kernel = kernel_of(tier->context);
  tier->version = RL_INTERFACE_VERSION;
  tier->stage = RL_STAGE_ROUTE;
  tier->device = RL_DEVICE_CPU;
  tier->logits_dtype = RL_FP32;
  tier->writes_logits = kernel != ids_only && kernel != unseen_bf16_logits;
  if (kernel == declared_bf16) tier->logits_precision = RL_BF16;
  if (kernel == assumes_finite) tier->preconditions = "non-finite=the caller zeroes such rows";
  tier->takes_padding = 1;
  tier->batch_invariant = 1;
  tier->prepare = prepare;
  tier->release = [](void* /*context*/, void* state) { delete static_cast<State*>(state); };
  if (kernel == scratch_not_reset) tier->workspace_bytes = scratch_bytes;
  tier->launch = launch;
  return nullptr;
}
