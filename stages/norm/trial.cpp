#include "stages/norm/trial.h"

#include <utility>

#include "stages/norm/mistakes.h"

namespace routerlab::norm {
namespace {

Problem problem_of(const std::shared_ptr<const Norm>& norm) {
  Problem problem{.settings = {{"hidden", norm->x.columns()},
                               {"epsilon", norm->epsilon},
                               {"gain_offset", norm->gain_offset},
                               {"scale", norm->scale}},
                  .owner = norm};
  problem.add({.name = "x", .role = Role::in_out, .strided = true, .label = "rows of x"}, norm->x);
  problem.add({.name = "residual", .role = Role::in_out}, norm->residual);
  problem.add({.name = "gain", .role = Role::weight, .is_vector = true}, norm->gain);
  return problem;
}

}  // namespace

std::shared_ptr<NormTrial> NormTrial::of(Fixture fixture) {
  Norm norm = std::exchange(fixture.norm, {});
  fixture.recordings.clear();
  const Origin origin = fixture.origin;
  Host host{std::make_shared<const Fixture>(std::move(fixture)), run_of(0, norm.x.rows()), origin};
  return std::make_shared<NormTrial>(std::move(norm), std::move(host));
}

NormTrial::NormTrial(Norm norm, Host host)
    : norm_(std::make_shared<const Norm>(std::move(norm))),
      host_(std::move(host)),
      reference_(*norm_),
      answers_(norm_->x.rows()),
      problem_(std::make_shared<const Problem>(problem_of(norm_))) {
  const int64_t count = norm_->x.rows();
#pragma omp parallel for schedule(static) if (count * norm_->x.columns() > (1 << 18))
  for (int64_t token = 0; token < count; ++token)
    answers_[token] = reference_.has_answer(reference_.row(token)) ? 1 : 0;
}

std::shared_ptr<NormTrial> NormTrial::with(Norm other) const {
  Host host{host_.fixture, std::vector(other.x.rows(), host_.tokens.front()), Origin::synthetic};
  return std::make_shared<NormTrial>(std::move(other), std::move(host));
}

std::shared_ptr<Trial> NormTrial::sample(std::span<const int64_t> some) const {
  Host host{host_.fixture, {}, host_.origin};
  for (const int64_t token : some) host.tokens.push_back(host_.tokens[token]);
  return std::make_shared<NormTrial>(norm_->sample(some), std::move(host));
}

Fixture NormTrial::evidence() const {
  Fixture fixture = host_.fixture->sample(host_.tokens);
  fixture.origin = host_.origin;
  fixture.norm = *norm_;
  return fixture;
}

Judgement NormTrial::judge(const RunReply& reply) { return judge_outputs(reference_, answers_, reply.outputs); }

Diagnosis NormTrial::diagnose(const RunReply& reply, const Judgement& judgement) {
  return find_mistake(*norm_, answers_, reply.outputs, judgement);
}

}  // namespace routerlab::norm
