#include "stages/prologue/probes.h"

#include "stages/norm/probes.h"
#include "stages/route/probes/route_probes.h"
#include "verify/engine/subject.h"

namespace routerlab::prologue {
namespace {

using probes::Attempts;
using probes::Probe;

std::shared_ptr<Trial> made_up(Fixture fixture, const Trial& ordinary) {
  fixture.origin = Origin::synthetic;
  fixture.provenance.erase(exact_sums_attribute);  // they are not, after a norm
  return std::make_shared<PrologueTrial>(std::move(fixture), PrologueTrial::of(ordinary).tabling());
}

Probe of_the_norm(Probe probe) {
  probe.trials = [own = probe.trials](const Trial& ordinary) {
    Trials all;
    for (const std::shared_ptr<Trial>& one : own(PrologueTrial::of(ordinary).norm_trial()))
      all.push_back(made_up(one->evidence(), ordinary));
    return all;
  };
  return probe;
}

Probe of_the_router(Probe probe) {
  probe.trials = [own = probe.trials](const Trial& ordinary) {
    const PrologueTrial& usual = PrologueTrial::of(ordinary);
    Trials all;
    for (const std::shared_ptr<Trial>& one : own(*usual.usual_router())) {
      Fixture fixture = one->evidence();
      fixture.norm = norm_that_gives(fixture.tokens.hidden, usual.norm_trial().norm());
      all.push_back(made_up(std::move(fixture), ordinary));
    }
    return all;
  };
  return probe;
}

// Each of its experts then has as many pairs as the batch has rows.
Trials one_token_alone(const Trial& ordinary) { return {ordinary.sample(run_of(0, 1))}; }

Attempts once_at(const Subject& subject, const std::set<int64_t>& sizes) {
  Attempts attempts;
  for (auto size = sizes.rbegin(); size != sizes.rend() && *size > 0; ++size)
    attempts.push_back({subject.case_at(*size)});
  return attempts;
}

Attempts round_the_block(const Subject& subject, Trial& trial) {
  const int64_t size = PrologueTrial::of(trial).tabling().block_size;
  return once_at(subject, {size - 1, size, size + 1, 2 * size, 2 * size + 1});
}

Attempts in_long_batches(const Subject& subject, Trial& /*trial*/) {
  const std::vector<int64_t> sizes = subject.sizes_near({32, 513, subject.on_gpu() ? 4099 : 513});
  return once_at(subject, {sizes.begin(), sizes.end()});
}

// Of the rows that are finite.
double largest_mean_square(const Matrix& rows) {
  double largest = 0;
  for (int64_t row = 0; row < rows.rows(); ++row) {
    double squares = 0;
    for (const double value : rows.floats(row)) squares += value * value;
    if (std::isfinite(squares)) largest = std::max(largest, squares / static_cast<double>(rows.columns()));
  }
  return largest;
}

}  // namespace

// Rows far below the root of epsilon are all divided by that root, so one gain undoes the norm and the rows keep their
// sizes. In fp16, or without an epsilon, each row gets the size of the largest.
Norm norm_that_gives(const Matrix& rows, const Norm& like) {
  const double mean_square = largest_mean_square(rows);
  const bool can_shrink =
      like.epsilon > 0 && mean_square > 0 && like.x.dtype() != DType::fp16 && like.gain.dtype() != DType::fp16;
  const int shift = can_shrink ? std::max(std::ilogb(std::sqrt(mean_square / like.epsilon)) + 6, 0) : 0;
  const Matrix zeros(like.x.dtype(), rows.rows(), rows.columns());
  Norm norm = like.on(zeros, like.residual ? zeros : Matrix());
  for (int64_t row = 0; row < rows.rows(); ++row) {
    // So that a tier must add both.
    const View term = (like.residual && row % 2 == 1 ? norm.residual : norm.x).view();
    for (int64_t column = 0; const float value : rows.floats(row))
      write_element(term, row, column++, std::ldexp(value, -shift));
  }
  const double gain = std::sqrt(mean_square + std::ldexp(like.epsilon, 2 * shift)) / like.scale - like.gain_offset;
  for (int64_t column = 0; column < rows.columns(); ++column)
    write_element(norm.gain.view(), 0, column, static_cast<float>(gain));
  return norm;
}

std::vector<Probe> all_probes() {
  std::vector<Probe> own;
  for (const Probe& probe : norm::own_probes()) own.push_back(of_the_norm(probe));
  // The others are about a gate's own logits, or the router's place in memory; or the norm has their like.
  const std::set<std::string_view> left_out = {"non-finite", "equal-scores", "rewritten-router", "graph-replay"};
  for (const Probe& probe : probes::route_probes()) {
    if (probe.trials && !left_out.contains(probe.name)) own.push_back(of_the_router(probe));
  }
  own.push_back({"block-edges", FaultKind::unknown, one_token_alone, round_the_block});
  own.push_back({"same-token", FaultKind::unknown, one_token_alone, in_long_batches});
  return probes::with_common_probes(own);
}

}  // namespace routerlab::prologue
