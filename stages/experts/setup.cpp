#include "stages/experts/setup.h"

#include "core/model/options.h"
#include "core/support/content_hash.h"
#include "core/support/names.h"
#include "core/support/progress.h"
#include "fixtures/experts_group.h"
#include "stages/experts/synthetic.h"
#include "stages/layout/routed_tokens.h"

namespace routerlab::experts {
namespace {

constexpr int64_t max_slot_values = int64_t{1} << 28;  // M x k x H

int64_t count_of(const StageRequest& request, const std::string& flag, int64_t usual, int64_t most) {
  const std::optional<int64_t> count = parse_integer(trimmed(request.flag(flag, std::to_string(usual))));
  if (count && *count >= 1 && *count <= most) return *count;
  throw bad_input("{} is '{}': it must be a whole number from 1 to {}", flag, request.flag(flag), with_commas(most));
}

// Peers cannot take an expert twice, so a slot that is empty or repeated gets the next free one.
void fill_slots(Matrix& ids, int experts) {
  for (int64_t token = 0; token < ids.rows(); ++token) {
    const std::span<int32_t> row = ids.row<int32_t>(token);
    for (int32_t& id : row) {
      if (id < 0 || id >= experts) id = static_cast<int32_t>(token % experts);
      while (std::ranges::count(row, id) > 1) id = (id + 1) % experts;
    }
  }
}

void require_ids(const Matrix& ids, int experts, const std::string& recording) {
  for (int64_t token = 0; token < ids.rows(); ++token) {
    for (const int32_t id : ids.row<int32_t>(token)) {
      if (id < no_expert || id >= experts)
        throw bad_input("the recording '{}' has the id {}: ids must be from -1 to {}", recording, id, experts - 1);
    }
  }
}

}  // namespace

struct ExpertsSetup::Supply {
  std::function<Experts()> make;
  std::weak_ptr<Bank> made;

  // The latest also lasts from a fixture's hash to its trials, and from chunk to chunk.
  std::shared_ptr<Bank> bank() {
    static std::shared_ptr<Bank> latest;
    if (const std::shared_ptr<Bank> held = made.lock()) return held;
    latest.reset();
    show_progress("loading the experts");
    made = latest = std::make_shared<Bank>(make());
    return latest;
  }
};

ExpertsSetup::ExpertsSetup(FixtureSource given, StageRequest asked)
    : Setup(std::move(given), std::move(asked)), supply_(std::make_shared<Supply>()) {
  const RouterSpec& router = source.outline.spec;
  const std::string& name = source.outline.name;
  if (router.hidden == 0)
    throw bad_input("{} has only logits, and experts need hidden states: give another fixture, or --model", name);
  if (placed_experts(router) < router.rule.top_k)
    throw bad_input("{} has fewer routed experts than slots: give a smaller --top-k", name);
  const Fixture header = source.open()(0, 0);
  const bool is_borrowed = request.flags.contains("--experts-from");
  const std::shared_ptr<const StoredExperts> stored =
      is_borrowed ? FixtureFile(request.flag("--experts-from")).read(0, 0).experts : header.experts;
  if (is_borrowed && !stored)
    throw bad_input("{} has no group /experts: record it with its experts", request.flag("--experts-from"));
  stored ? take_stored(*stored) : take_synthetic();

  const auto used = header.provenance.find(used_attribute);
  if (used != header.provenance.end() && !header.experts && used->second != provenance_[used_attribute]) {
    throw bad_input("{} was saved with {}, and these are {}: give the flags of the run that saved it", name,
                    used->second, provenance_[used_attribute]);
  }
  if (header.provenance.contains(wide_scales_attribute) && spec_.is_packed())
    supply_->make = [make = supply_->make] { return with_wide_scales(make()); };

  // A recording's outputs belong to the experts that it was made with.
  const bool has_their_experts = header.experts ? !is_borrowed : used != header.provenance.end();
  source.recordings.clear();
  for (const Recording& one : header.recordings) {
    if (!has_their_experts || !(one.outputs.experts_out || one.name == saved_routing)) continue;
    if (routing_.empty()) routing_ = one.name;
    if (one.outputs.experts_out) source.recordings.push_back(one.name);
  }
  const int64_t products = int64_t{1} << (request.quick ? 34 : 37);
  budget_ = count_of(request, "--judged-rows", std::max<int64_t>(products / router.rule.top_k / spec_.products(), 32),
                     int64_t{1} << 40);
  label_source();
}

void ExpertsSetup::take_stored(const StoredExperts& stored) {
  spec_ = stored.spec();
  const RouterSpec& router = source.outline.spec;
  if (spec_.hidden != router.hidden || spec_.experts != placed_experts(router)) {
    throw bad_input("{} has {} experts of H {}, and {} routes to {} of H {}: give experts of the same model",
                    stored.path, spec_.experts, spec_.hidden, source.outline.name, placed_experts(router),
                    router.hidden);
  }
  for (const auto& [flag, own] : {std::pair{"--expert-dtype", name_of(spec_.dtype)},
                                  {"--intermediate", std::to_string(spec_.intermediate)},
                                  {"--activation", name_of(spec_.activation)}}) {
    if (lower_case(trimmed(request.flag(flag, own))) != own) {
      throw bad_input("{} is '{}', and {} has experts of its own, with {}: leave it out, or give --model", flag,
                      request.flag(flag), stored.path, own);
    }
  }
  origin_ = stored.origin;
  provenance_ = {{used_attribute, describe_experts(spec_) + ", from a file"}, {file_attribute, stored.path}};
  supply_->make = [path = stored.path, described = describe_experts(spec_)] {
    const auto again = FixtureFile(path).read(0, 0).experts;
    if (!again || describe_experts(again->spec()) != described)
      throw bad_input("{} changed during the run: start again", path);
    return again->read();
  };
}

void ExpertsSetup::take_synthetic() {
  const ModelExperts model = experts_of_model(source.outline);
  spec_ = with_activation(
      model.spec, parse_name<Activation>(request.flag("--activation", name_of(model.spec.activation)), "--activation"));
  spec_.dtype = parse_name<ExpertDType>(request.flag("--expert-dtype", name_of(spec_.dtype)), "--expert-dtype");
  spec_.intermediate = static_cast<int>(count_of(request, "--intermediate", spec_.intermediate, max_intermediate));
  validate(spec_, "the experts of " + source.outline.name);
  origin_ = fmt::format("synthetic, seed {}", request.seed);
  provenance_ = {{used_attribute, describe_experts(spec_) + ", " + origin_},
                 {seed_attribute, std::to_string(request.seed)}};
  if (!model.lacks.empty()) origin_ += ". The model itself has " + model.lacks;
  supply_->make = [spec = spec_, seed = request.seed] { return synthesize(spec, seed); };
}

// The recipe of synthetic experts decides every value, so it serves as their hash.
void ExpertsSetup::label_source() {
  const bool is_stored = provenance_.contains(file_attribute);
  if (origin_.starts_with("synthetic")) source.outline.origin = Origin::synthetic;
  source.sample_hash += provenance_[used_attribute];
  source.summarize = [is_stored, inner = source.summarize, origin = source.outline.origin, supply = supply_,
                      recipe = provenance_[used_attribute]] {
    FixtureSummary summary = inner();
    ContentHash hash;
    hash.add(summary.hash).add(recipe);
    if (is_stored) {
      const Experts experts = supply->bank()->all();
      for (const Projection* one : {&experts.w13, &experts.w2}) hash.add(one->values).add(one->scales).add(one->bias);
    }
    summary.hash = hash.hex();
    summary.origin = origin;
    return summary;
  };
}

std::shared_ptr<Bank> ExpertsSetup::bank() { return supply_->bank(); }

int64_t ExpertsSetup::largest_batch() const {
  return std::min(Setup::largest_batch(), max_slot_values / source.outline.spec.rule.top_k / spec_.hidden);
}

std::vector<int64_t> ExpertsSetup::usual_batch_sizes() const {
  using Sizes = std::vector<int64_t>;
  if (!request.verifying) return request.quick ? Sizes{1, 16, 128} : Sizes{1, 8, 32, 128, 512, 2048, 8192};
  return request.quick ? Sizes{1, 17, 129} : Sizes{1, 2, 3, 8, 16, 17, 32, 64, 128, 129, 256, 513, 1024, 4099};
}

// A token costs thousands of times what it costs a router. A timing needs as many as its batch, or they would repeat.
int64_t ExpertsSetup::tokens(int64_t usual) const {
  if (request.tokens || !request.verifying) return Setup::tokens(usual);
  return std::min<int64_t>(usual, request.quick ? 129 : 1024);
}

std::shared_ptr<Trial> ExpertsSetup::trial(const ReadTokens& read, int64_t first, int64_t count) {
  auto fixture = std::make_shared<const Fixture>(read(first, count));
  const ReadTokens again = [&](int64_t from, int64_t some) { return read(first + from, some); };
  count = fixture->tokens.count();
  RoutedTokens routed = route_tokens(again, source.outline.spec, count, routing_, count, {DType::bf16, spec_.hidden});
  routing_.empty() ? fill_slots(routed.ids, spec_.experts) : require_ids(routed.ids, spec_.experts, routing_);
  // A saved failure's rows that are not finite are part of it.
  Matrix x = routing_.empty() ? std::move(routed.hidden) : fixture->tokens.hidden.converted(DType::bf16);
  return std::make_shared<ExpertsTrial>(
      Question{bank(), {}, {std::move(x), std::move(routed.ids), std::move(routed.weights)}, budget_},
      ExpertsTrial::Host{std::move(fixture), source.outline.origin, provenance_});
}

Details ExpertsSetup::run_details() const {
  return {{"experts", describe_experts(spec_) + "; " + origin_},
          {"expert_dtype", name_of(spec_.dtype)},
          {"intermediate", int64_t{spec_.intermediate}},
          {"activation", name_of(spec_.activation)}};
}

}  // namespace routerlab::experts
