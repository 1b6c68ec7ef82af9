#include "library/cpu.h"

#include "kernels/align/cpu_align.h"
#include "kernels/norm/cpu_norm.h"
#include "kernels/route/cpu/twin.h"

namespace routerlab::library {

void run_on_cpu(const Arguments& arguments) {
  // Before the norm, so that a call that is refused has changed nothing.
  if (arguments.multiplies() || arguments.gates()) check_listed_experts(arguments);
  if (arguments.normalizes()) kernels::cpu_norm(arguments.norm);
  if (arguments.multiplies()) {
    kernels::twin_route(arguments.router, arguments.hidden, arguments.tokens, arguments.logits, arguments.ids,
                        arguments.weights);
  } else if (arguments.gates()) {
    kernels::twin_gate(arguments.router, arguments.logits, arguments.tokens, arguments.ids, arguments.weights);
  }
  if (arguments.aligns()) kernels::cpu_align(arguments.alignment, arguments.ids, arguments.tables);
}

}  // namespace routerlab::library
