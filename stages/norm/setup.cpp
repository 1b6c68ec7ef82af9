#include "stages/norm/setup.h"

#include "core/support/content_hash.h"
#include "core/support/names.h"
#include "stages/norm/synthetic.h"
#include "stages/norm/trial.h"

namespace routerlab::norm {
namespace {

double number_of(const StageRequest& request, const std::string& flag, double usual) {
  if (!request.flags.contains(flag)) return usual;
  if (const auto number = parse_number(trimmed(request.flag(flag)))) return *number;
  throw bad_input("{} is '{}': it must be a number", flag, request.flag(flag));
}

DType type_of(const StageRequest& request, const std::string& flag, DType usual) {
  return parse_float_dtype(request.flag(flag, name_of(usual)), flag);
}

Norm outline_of(const FixtureSummary& fixture, const StageRequest& request) {
  const int hidden = fixture.spec.hidden;
  if (hidden == 0)
    throw bad_input("{} has only logits, and a norm needs H: give another fixture, or --hidden", fixture.name);
  const std::string model = lower_case(fixture.model);
  const bool is_in_router = model.find("gemma-4") != std::string::npos;
  const bool has_offset = model.find("qwen3-next") != std::string::npos;

  const std::string input = lower_case(trimmed(request.flag("--norm-of", is_in_router ? "x" : "sum")));
  if (input != "sum" && input != "x") throw bad_input("--norm-of cannot be '{}': use sum or x", input);
  const Matrix rows(type_of(request, "--norm-dtype", fixture.spec.input_dtype), 0, hidden);
  Norm norm{.x = rows,
            .residual = input == "sum" ? rows : Matrix(),
            .gain = Matrix(type_of(request, "--gain-dtype", rows.dtype()), 1, hidden),
            .epsilon = number_of(request, "--norm-epsilon", 1e-6),
            .gain_offset = number_of(request, "--gain-offset", has_offset ? 1 : 0),
            .scale = number_of(request, "--norm-scale", is_in_router ? 1 / std::sqrt(hidden) : 1)};
  validate(norm, "the norm");
  return norm;
}

}  // namespace

NormSetup::NormSetup(FixtureSource given, StageRequest asked)
    : Setup(std::move(given), std::move(asked)), outline_(source.open()(0, 0).norm), is_made_up_(!outline_) {
  source.recordings.clear();  // they are the router's
  if (is_made_up_) {
    outline_ = outline_of(source.outline, request);
    label_synthetic();
  } else if (!request.flags.empty()) {
    throw bad_input("{} is for a synthetic norm, and {} has a norm of its own: leave it out, or give --hidden {}",
                    request.flags.begin()->first, source.outline.name, outline_.x.columns());
  }
}

// The recipe decides every value, so it serves as their hash.
void NormSetup::label_synthetic() {
  FixtureSummary& outline = source.outline;
  outline.origin = Origin::synthetic;
  outline.revision = outline.license = "";
  outline.spec.input_dtype = outline_.x.dtype();
  const std::string recipe = fmt::format("H {}, {}, {:a} {:a}, seed {}", outline.spec.hidden, describe_norm(outline_),
                                         outline_.epsilon, outline_.scale, request.seed);
  source.sample_hash += recipe;
  FixtureSummary summary = outline;
  summary.hash = ContentHash().add(recipe).add(std::to_string(outline.tokens)).hex();
  source.summarize = [summary] { return summary; };
}

std::shared_ptr<Trial> NormSetup::trial(const ReadTokens& read, int64_t first, int64_t count) {
  Fixture fixture = read(first, count);
  if (is_made_up_) {
    fixture.norm = synthesize(outline_, first, fixture.tokens.count(), request.seed);
    fixture.origin = Origin::synthetic;
  }
  return NormTrial::of(std::move(fixture));
}

Details NormSetup::run_details() const {
  return {{"norm", describe_norm(outline_)},
          {"epsilon", outline_.epsilon},
          {"gain_offset", outline_.gain_offset},
          {"scale", outline_.scale},
          {"adds_residual", static_cast<bool>(outline_.residual)}};
}

}  // namespace routerlab::norm
