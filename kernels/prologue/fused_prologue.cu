// The route's `fused` kernel, whose blocks also write the tables, and for a single token take the norm too.
// The block that gates the last token gets the other tokens' ids by mail, and aligns them. The norm's results are
// stored by the block after it. So every block still waits only for blocks that start before it.
#include <array>

#include "kernels/align/tile_aligner.cuh"
#include "kernels/prologue/fused_prologue.h"
#include "kernels/prologue/lone_row.cuh"
#include "kernels/route/mma/fused_blocks.cuh"

namespace routerlab::kernels {
namespace {

constexpr int least_team_threads = 128;
constexpr int mailed_id_offset = 2;  // so that no id is mailed as zero
static_assert(max_fused_pairs <= lone_row_threads);

struct PrologueProblem {
  FusedProblem route;
  NormProblem norm;
  AlignProblem align;
  int32_t* mail;  // a word for each pair. With a norm, the first says that the row has been read
  bool aligns;
};

// Also posts each id, if it is given a place in global or shared memory. The aligner's block has time to spare before
// its logits come, and prepares the tables then.
class MailingWriter : public SlotWriter {
 public:
  __device__ __forceinline__ MailingWriter(const GateProblem& gate, int token, int32_t* mail,
                                           const AlignProblem* problem, const TileAligner* aligner)
      : SlotWriter(gate, token), mail_(ptx::computed_now(mail)), problem_(problem), aligner_(aligner) {}

  template <GateKind Kind>
  __device__ __forceinline__ void read_token(const GateProblem& gate, int token) {
    SlotWriter::read_token<Kind>(gate, token);
    if (!__isShared(mail_) || threadIdx.x >= least_team_threads) return;
    problem_->write_unused(threadIdx.x, least_team_threads);
    aligner_->copy_map(least_team_threads);
  }

  __device__ __forceinline__ void write(uint32_t slot, int expert, float weight) const {
    if (mail_ != nullptr) static_cast<volatile int32_t*>(mail_)[slot] = id_of(expert) + mailed_id_offset;
    SlotWriter::write(slot, expert, weight);
  }

 private:
  int32_t* mail_;
  const AlignProblem* problem_;
  const TileAligner* aligner_;
};

// Waits for a word, and puts the zero back.
__device__ __forceinline__ uint32_t collect_word(int32_t* place) {
  uint32_t word;
  wait_for_mail([&] { return (word = ptx::load_relaxed(place)) != 0; });
  ptx::store(place, 0);
  return word;
}

struct GatingMemory {
  RowGate<GateShape<GateKind::general, 16>> row;
  TopEightScratch room_for_any_shape;
  int32_t own_ids[max_top_k];
};

template <class Tile>
struct PartMemory {
  typename Tile::SliceSums slice_sums;
  alignas(16) uint2 slices[max_part_warps][32];
};

template <class Tile>
__device__ __forceinline__ void normalize_and_multiply(const PrologueProblem& problem, PartMemory<Tile>& memory,
                                                       LoneRowMemory& row_memory) {
  Tile tile = own_tile<Tile>(problem.route, memory.slice_sums);
  const LoneRow row(problem.norm, row_memory);
  const int column = tile.column() + 4 * static_cast<int>(threadIdx.x % 32);
  __syncthreads();
  post_part(problem.route, tile, [&](auto& states) {
    float factors[4];
    const auto load_factors = [&] { row.load_factors(column, factors); };
    const float inverse = row.add_up(load_factors);
    row.scale_slice(column, column < tile.end_column(), inverse, factors, states[0], memory.slices[threadIdx.x / 32]);
  });
}

__device__ __forceinline__ void store_row(const PrologueProblem& problem, LoneRowMemory& memory) {
  const LoneRow row(problem.norm, memory);
  __syncthreads();
  ptx::wait_for_producer();
  row.store([&] {
    if (threadIdx.x == 0) collect_word(problem.mail);
    __syncthreads();
  });
}

template <bool Normalizes>
__device__ __forceinline__ void gate_token(const PrologueProblem& problem, int token, GatingMemory& memory,
                                           uint4* room) {
  const GateProblem& gate = problem.route.gate;
  const int own_slot = static_cast<int>(threadIdx.x) - token * gate.top_k;
  const bool aligns = problem.aligns && token == problem.route.operands.tokens - 1;
  int32_t* const mail = aligns ? memory.own_ids : problem.aligns ? problem.mail + token * gate.top_k : nullptr;
  const TileAligner aligner(problem.align, room);
  __syncthreads();
  FewGateShapes::visit_first(gate, [&]<class Shape>(Shape) {
    static_assert(sizeof(RowGate<Shape>) <= sizeof memory.row + sizeof memory.room_for_any_shape);
    static_assert(Shape::threads >= least_team_threads);
    gate_by_team<Shape, MailboxReader, MailingWriter>(gate, problem.route.mailbox, token,
                                                      reinterpret_cast<RowGate<Shape>&>(memory.row), mail,
                                                      &problem.align, &aligner);
  });
  // The team has had all its mail, and its first warp is still choosing.
  if (Normalizes && threadIdx.x == 32) *static_cast<volatile int32_t*>(problem.mail) = 1;
  if (!aligns) return;
  if constexpr (!Normalizes) ptx::wait_for_producer();  // for the warps outside the team
  uint32_t word = own_slot < 0 ? collect_word(problem.mail + threadIdx.x) : 0;
  __syncthreads();
  if (own_slot >= 0 && own_slot < gate.top_k) word = memory.own_ids[own_slot];
  aligner.align_all(word - mailed_id_offset);
}

template <class Tile, bool Normalizes>
__global__ void __launch_bounds__(32 * max_part_warps, 2)
    prologue_kernel(const __grid_constant__ PrologueProblem problem) {
  extern __shared__ uint4 room[];  // for the aligner or the row
  __shared__ union {
    PartMemory<Tile> part;
    GatingMemory gating;
  } shared;
  auto& row_memory = *reinterpret_cast<LoneRowMemory*>(room);
  if (computes_part<Tile>(problem.route)) {
    if constexpr (Normalizes) {
      normalize_and_multiply<Tile>(problem, shared.part, row_memory);
    } else {
      // Warps that are there for the aligner alone would slow the others, and keep registers from later blocks.
      if (static_cast<int>(threadIdx.x / 32) >= Tile::needed_warps(problem.route.operands)) return;
      multiply_part<Tile>(problem.route, shared.part.slice_sums);
    }
    return;
  }
  ptx::launch_dependents();
  const int token = awaited_token<Tile>(problem.route);
  if (token < problem.route.operands.tokens) return gate_token<Normalizes>(problem, token, shared.gating, room);
  if (Normalizes && token == 1) store_row(problem, row_memory);
}

struct Variant {
  int experts, tokens, quads;
  bool normalizes;
  void (*kernel)(PrologueProblem);
};

template <int ExpertFragments, int TokenFragments, bool Normalizes>
constexpr Variant variant() {
  using Tile = PartTile<SliceRow, ExpertFragments, TokenFragments>;
  return {Tile::experts, Tile::tokens, Tile::quads, Normalizes, prologue_kernel<Tile, Normalizes>};
}

constexpr std::array variants = {variant<2, 1, true>(), variant<2, 1, false>(), variant<2, 2, false>()};

const Variant* find_variant(const Prologue& prologue, const Plan& plan) {
  const auto found = std::ranges::find_if(variants, [&](const Variant& variant) {
    return variant.experts == plan.experts && variant.tokens == plan.tokens &&
           variant.normalizes == fuses_norm(prologue);
  });
  return plan.kernel == PlanKernel::fused && found != variants.end() ? &*found : nullptr;
}

// Zero if no quick gate takes the rule.
int team_threads_of(const GateProblem& gate) {
  int threads = 0;
  FewGateShapes::visit_first(gate, [&](auto shape) { threads = shape.threads; });
  return threads;
}

}  // namespace

bool fuses_norm(const Prologue& prologue) {
  return prologue.normalizes() && prologue.norm.x.rows == 1 && prologue.norm.x.columns <= max_lone_row &&
         prologue.norm.x.dtype == fused_rows && is_in_pieces(prologue.norm);
}

bool fuses_tables(const Prologue& prologue) {
  const View& ids = prologue.route.ids;
  return prologue.aligns() && ids.rows * ids.columns <= max_fused_pairs &&
         prologue.alignment.experts == prologue.router.spec.experts;
}

bool can_fuse(const Prologue& prologue, const Plan& plan) {
  const RouterSpec& spec = prologue.router.spec;
  const RouteBuffers& buffers = prologue.route;
  return (fuses_norm(prologue) || fuses_tables(prologue)) && find_variant(prologue, plan) != nullptr &&
         buffers.hidden.rows >= 1 && buffers.hidden.rows <= max_fused_tokens && spec.weight_dtype == spec.input_dtype &&
         spec.input_dtype != DType::fp32 && spec.hidden <= max_quick_hidden && buffers.ids && !needs_full_gate(spec) &&
         rows_aligned(prologue.router, buffers.hidden) &&
         team_threads_of(FusedProblem(prologue.router, buffers).gate) > 0;
}

cudaError_t fused_prologue(const Prologue& prologue, const Plan& plan, const LaunchOptions& options) {
  const Variant& variant = *find_variant(prologue, plan);
  const RouteBuffers& buffers = prologue.route;
  const bool aligns = fuses_tables(prologue);
  const Alignment no_alignment{1, 1};
  std::byte* const mail =
      buffers.mailbox.data() + buffers.hidden.rows * token_parts_bytes(prologue.router.spec.experts);
  const PrologueProblem problem{
      .route = FusedProblem(prologue.router, buffers),
      .norm = prologue.norm,
      .align = AlignProblem(aligns ? prologue.alignment : no_alignment, buffers.ids, prologue.tables),
      .mail = reinterpret_cast<int32_t*>(mail),
      .aligns = aligns};
  const int route_threads =
      std::max(part_threads(problem.route.operands, variant.quads), team_threads_of(problem.route.gate));
  const auto pair_threads = static_cast<int>(aligns ? 32 * ceil_div(problem.align.pairs, 32) : 0);
  const int threads = variant.normalizes ? lone_row_threads : std::max(route_threads, pair_threads);
  const size_t shared_bytes = std::max<size_t>(TileAligner::shared_bytes(problem.align, threads),
                                               variant.normalizes ? sizeof(LoneRowMemory) : 0);
  constexpr int most_bytes = 32 * 1024;
  const cudaError_t status = allow_shared_bytes(variant.kernel, most_bytes);
  if (status != cudaSuccess) return status;
  return launch(variant.kernel, {problem.route.grid(variant.experts, variant.tokens), threads, shared_bytes}, options,
                problem);
}

}  // namespace routerlab::kernels
