// A plan says which kernel computes a batch and how the work is cut up. It changes the time and never the bits.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/router_spec.h"
#include "kernels/route/order/canonical_order.h"

namespace routerlab::kernels {

enum class PlanKernel { mma, fused, wgmma };

struct Plan {
  PlanKernel kernel = PlanKernel::fused;
  int experts = 16;     // of one block
  int tokens = 8;       // of one block
  int split = 8;        // blocks that share a tile, each with some of H
  int cluster = 1;      // wgmma: blocks that share their copies of the operands
  bool gates = false;   // wgmma: the gate is in its epilogue
  bool relays = false;  // wgmma: of the two blocks of a split, one mails its sum to the other

  // For a second kernel to add up.
  bool leaves_parts() const { return kernel == PlanKernel::wgmma && split > 1 && !relays; }
  // wgmma: fp32 weights become terms in its registers, and not in a kernel ahead. That pays while tiles are few.
  bool splits_terms() const { return experts == 64 && (tokens == 64 || split > 1) && !gates; }
  // Of one block's sums, as it passes them to another.
  size_t sums_bytes() const { return sizeof(float) * experts * tokens; }
  bool operator==(const Plan&) const = default;
};

struct PlanCase {
  int hidden = 0;
  int experts = 0;
  int weight_bytes = 2;
  bool routes = true;  // or gives logits alone
  int64_t tokens = 0;

  bool operator==(const PlanCase&) const = default;
};

struct PlanDevice {
  int architecture = 90;
  int multiprocessors = 132;
  bool has_clusters = true;
  bool has_wgmma = true;

  bool operator==(const PlanDevice&) const = default;
};

inline PlanCase plan_case(const RouterSpec& spec, int64_t tokens, bool routes) {
  return {spec.hidden, spec.experts, static_cast<int>(size_of(spec.weight_dtype)), routes, tokens};
}

// Up to this H, each slice of a part has a warp of its own in mma's clusters and in fused. Beyond it, fused is slow.
constexpr int max_quick_hidden = 8192;

// The room for parts that go from block to block: within one launch, and from one launch to the next.
constexpr size_t mailbox_bytes = size_t{4} << 20;
constexpr size_t max_parts_bytes = size_t{32} << 20;

constexpr size_t token_parts_bytes(int experts) { return static_cast<size_t>((experts + 31) / 32) * 1024; }

// The sums that a split leaves for each logit. The first block adds up its own parts, and the others cannot.
constexpr int part_lines(int split) { return 9 - 8 / split; }

// Every plan that there is a kernel for.
const std::vector<Plan>& all_plans();

bool plan_exists(const Plan& plan);
bool plan_fits(const Plan& plan, const PlanCase& which, const PlanDevice& device);

// Columns are tiles of experts, and rows are tiles of tokens. Both are padded to whole clusters.
struct PlanGrid {
  int64_t columns, rows;
  int cluster_columns = 1;  // these blocks need the same hidden states
  int cluster_rows = 1;     // these need the same weights
};

PlanGrid grid_of(const Plan& plan, const PlanCase& which);

// How a launch shares out the rows of a grid that has more tiles than the GPU has multiprocessors, or somewhat fewer.
// The rows' parts are laid end to end, and each row of clusters takes a run of them.
struct PlanRuns {
  int64_t rows;  // of blocks
  int parts;     // of a run

  // Some runs then end within a tile.
  bool hands_over() const { return parts % canonical::parts != 0; }
};

PlanRuns runs_of(const Plan& plan, const PlanCase& which, const PlanDevice& device);

// What a block needs to hand a tile over: its sums in the scratch, and a word of the mailbox for each warp.
constexpr int hand_over_words = 8;
constexpr size_t max_handed_bytes = size_t{9} << 20;

// Of the mailbox, for a plan that relays.
size_t relay_bytes(const Plan& plan, const PlanCase& which);

// Such as wgmma-128x64-split2-cluster2: experts, then tokens.
std::string plan_name(const Plan& plan);
std::optional<Plan> find_plan(std::string_view name);

}  // namespace routerlab::kernels
