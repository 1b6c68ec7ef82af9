// Whether the order within an expert is the stable one, and whether it stays the same from run to run.
#pragma once

#include "reports/stage_report.h"
#include "stages/align/tables.h"
#include "verify/engine/subject.h"

namespace routerlab::align {

// What the tables of one launch must say, given all that it returned.
using RoutingOf = std::function<Routing(const Case& which, const Tensors& launch)>;

// Sets the tier's detail "order" to "stable", "fixed" or "changes". The last is a finding.
void audit_order(Subject& subject, Trial& trial, const std::vector<int64_t>& sizes, const RoutingOf& routing_of);

Figure order_figure();

}  // namespace routerlab::align
