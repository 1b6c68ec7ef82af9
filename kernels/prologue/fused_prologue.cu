// The whole prologue in one launch: the route's `fused` kernel, whose blocks also take the norm and write the tables.
// Every block still waits only for blocks that start before it, or for those of its own cluster.
#include <array>

#include "kernels/prologue/last_aligner.cuh"
#include "kernels/prologue/parked_row.cuh"
#include "kernels/route/mma/fused_blocks.cuh"

namespace routerlab::kernels {
namespace {

constexpr int least_team_threads = 128;
static_assert(max_fused_pairs <= least_team_threads);

struct PrologueProblem {
  FusedProblem route;
  NormProblem norm;
  AlignProblem align;
  int32_t* id_mail;  // null without tables
};

struct GatingMemory {
  RowGate<GateShape<GateKind::general, LastAligner::most_experts / 32>> row;
  TopEightScratch room_for_any_shape;
  LastAligner aligner;
  float span_squares[norm_order::lanes];
};

template <class Tile>
struct PartMemory {
  typename Tile::SliceSums slice_sums;
  typename PartNorm<Tile>::Memory norm;
};

template <class Tile>
__device__ __forceinline__ void multiply_part(const PrologueProblem& problem, PartMemory<Tile>& memory) {
  Tile tile = own_tile<Tile>(problem.route, memory.slice_sums);
  PartNorm<Tile> norm(problem.norm, tile, memory.norm);
  if (problem.norm.gain) norm.join_cluster(problem.route.operands);
  post_part(problem.route, tile, [&](auto& states) {
    if (problem.norm.gain) norm.apply(states);
  });
}

__device__ __forceinline__ void gate_token(const PrologueProblem& problem, int token, GatingMemory& memory) {
  extern __shared__ uint4 parked_pieces[];
  const GateProblem& gate = problem.route.gate;
  const ParkedRow row(problem.norm, token, parked_pieces);
  const bool aligns = problem.id_mail != nullptr && token == problem.route.operands.tokens - 1;
  int32_t* const mail = problem.id_mail == nullptr ? nullptr
                        : aligns                   ? memory.aligner.own_mail()
                                                   : problem.id_mail + token * gate.top_k;
  ptx::wait_for_producer();
  if (problem.norm.gain) row.compute(memory.span_squares);
  if (aligns) memory.aligner.prepare(problem.align);
  __syncthreads();
  int team_threads = 0;
  FewGateShapes::visit_first(gate, [&]<class Shape>(Shape) {
    static_assert(sizeof(RowGate<Shape>) <= sizeof memory.row + sizeof memory.room_for_any_shape);
    static_assert(Shape::threads >= least_team_threads && 2 * Shape::threads >= 32 * Shape::chunks);
    team_threads = Shape::threads;
    gate_by_team<Shape, MailboxReader, MailingWriter>(gate, problem.route.mailbox, token,
                                                      reinterpret_cast<RowGate<Shape>&>(memory.row), mail);
  });
  // The team has had all its mail, and its first warp is choosing.
  if (problem.norm.gain && threadIdx.x >= 32 && threadIdx.x < team_threads)
    row.store(threadIdx.x - 32, team_threads - 32);
  if (aligns) memory.aligner.finish(problem.align, gate.top_k, problem.id_mail);
}

template <class Tile, int MinBlocks>
__global__ void __launch_bounds__(32 * max_part_warps, MinBlocks)
    prologue_kernel(const __grid_constant__ PrologueProblem problem) {
#if __CUDA_ARCH__ >= 900
  __shared__ union {
    PartMemory<Tile> part;
    GatingMemory gating;
  } shared;
  if (computes_part<Tile>(problem.route)) return multiply_part<Tile>(problem, shared.part);
  ptx::launch_dependents();
  const int token = awaited_token<Tile>(problem.route);
  if (token < problem.route.operands.tokens) gate_token(problem, token, shared.gating);
#endif
}

struct Variant {
  int experts, tokens, quads;
  void (*kernel)(PrologueProblem);
};

template <int ExpertFragments, int TokenFragments, int MinBlocks>
constexpr Variant variant() {
  using Tile = PartTile<SliceRow, ExpertFragments, TokenFragments>;
  return {Tile::experts, Tile::tokens, Tile::quads, prologue_kernel<Tile, MinBlocks>};
}

constexpr std::array variants = {variant<1, 1, 2>(), variant<1, 2, 2>(), variant<2, 1, 2>(), variant<2, 2, 1>()};

const Variant* find_variant(const Plan& plan) {
  const auto found = std::ranges::find_if(variants, [&](const Variant& variant) {
    return variant.experts == plan.experts && variant.tokens == plan.tokens;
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

bool can_fuse(const Prologue& prologue, const Plan& plan) {
  const RouterSpec& spec = prologue.router.spec;
  const RouteBuffers& buffers = prologue.route;
  const int64_t tokens = buffers.hidden.rows;
  if (prologue.aligns() && prologue.alignment.experts != spec.experts) return false;
  return device_traits().has_clusters() && find_variant(plan) != nullptr && tokens >= 1 && tokens <= max_fused_tokens &&
         spec.input_dtype == fused_rows && spec.weight_dtype == fused_rows && spec.hidden <= max_quick_hidden &&
         buffers.ids && !needs_full_gate(spec) && rows_aligned(prologue.router, buffers.hidden) &&
         (!prologue.normalizes() || is_in_pieces(prologue.norm)) &&
         team_threads_of(FusedProblem(prologue.router, buffers).gate) > 0;
}

cudaError_t fused_prologue(const Prologue& prologue, const Plan& plan, const LaunchOptions& options) {
  const Variant& variant = *find_variant(plan);
  const RouteBuffers& buffers = prologue.route;
  const bool has_tables = fuses_tables(prologue);
  std::byte* const id_mail =
      buffers.mailbox.data() + buffers.hidden.rows * token_parts_bytes(prologue.router.spec.experts);
  const PrologueProblem problem{
      .route = FusedProblem(prologue.router, buffers),
      .norm = prologue.norm,
      .align = AlignProblem(has_tables ? prologue.alignment : Alignment{1, 1}, buffers.ids, prologue.tables),
      .id_mail = has_tables ? reinterpret_cast<int32_t*>(id_mail) : nullptr};
  const Geometry geometry{
      .grid = problem.route.grid(variant.experts, variant.tokens),
      .threads = std::max(part_threads(problem.route.operands, variant.quads), team_threads_of(problem.route.gate)),
      .shared_bytes = prologue.normalizes() ? ParkedRow::shared_bytes(prologue.norm) : 0,
      .cluster = dim3(prologue.normalizes() ? canonical::parts : 1)};
  constexpr int most_parked_bytes = 2 * max_quick_hidden * size_of(fused_rows);
  const cudaError_t status = allow_shared_bytes(variant.kernel, most_parked_bytes);
  return status != cudaSuccess ? status : launch(variant.kernel, geometry, options, problem);
}

}  // namespace routerlab::kernels
