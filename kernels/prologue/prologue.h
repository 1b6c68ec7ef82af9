// From the residual to the experts' tables: the norm, the route and the alignment, with the bits of each alone.
#pragma once

#include "kernels/align/align.h"
#include "kernels/norm/norm.h"
#include "kernels/route/route.h"

namespace routerlab::kernels {

// Any run of the steps may be left out, from either end.
struct Prologue {
  NormProblem norm;  // without a gain there is none. Otherwise its x is route.hidden
  RouterView router;
  RouteBuffers route;   // with tables, the ids are dense
  Alignment alignment;  // without a block size there are no tables
  AlignTables tables;

  bool normalizes() const { return static_cast<bool>(norm.gain); }
  bool aligns() const { return alignment.block_size != 0; }
};

// It changes the time and never the bits.
struct ProloguePlan {
  Plan route;
  bool is_fused = false;  // the norm and the tables join the launch of a `fused` route, as far as they fit
};

ProloguePlan tuned_plan(const Prologue& prologue);
bool plan_fits(const ProloguePlan& plan, const Prologue& prologue);

// Of route.mailbox and route.scratch. The scratch may exceed that of route_workspace_bytes by align_workspace_bytes.
RouteNeeds prologue_needs(const Prologue& prologue, const ProloguePlan& plan);

// Returns cudaErrorInvalidValue for what any step cannot compute, and then launches nothing.
cudaError_t prologue(const Prologue& prologue, const ProloguePlan& plan, const LaunchOptions& options);

}  // namespace routerlab::kernels
