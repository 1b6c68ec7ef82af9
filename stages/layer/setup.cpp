#include "stages/layer/setup.h"

#include "core/support/names.h"
#include "stages/align/setup.h"
#include "stages/experts/info.h"
#include "stages/layer/ranks/process_exchange.h"
#include "stages/layer/trial.h"
#include "stages/layout/info.h"
#include "stages/layout/routed_tokens.h"
#include "stages/layout/setup.h"
#include "stages/norm/info.h"
#include "stages/norm/trial.h"
#include "stages/route/info.h"

namespace routerlab::layer {
namespace {

// Each rank's rows, and each pass that is compared, are held on the host.
constexpr int64_t max_layer_batch = 16384;
constexpr int64_t max_layer_values = int64_t{1} << 27;  // M x k x H

const Stage& stage_with(const StageInfo& info) {
  return *std::ranges::find(all_stages(), &info, [](const Stage& stage) { return &stage.info(); });
}

}  // namespace

LayerSetup::LayerSetup(FixtureSource given, StageRequest asked) : Setup(std::move(given), std::move(asked)) {
  chosen_routing(source, request);  // which refuses replicas
  dtypes = stage_with(route_info()).set_up(source, request.for_part(route_info()))->dtypes;
  // A synthetic norm would put its own rows in the place of hidden states that were recorded, or saved by a run.
  const StageRequest of_norm = request.for_part(norm_info());
  const Fixture header = source.open()(0, 0);
  const bool has_norm = static_cast<bool>(header.norm);
  const bool is_made_up = header.origin == Origin::synthetic && !header.provenance.contains(experts::used_attribute);
  if (has_norm || is_made_up || !of_norm.flags.empty()) norm_.emplace(source, of_norm);
  experts_.emplace(norm_ ? norm_->source : source, request.for_part(experts_info()));
  source = experts_->source;
  if (has_norm || !norm_) recordings_ = source.recordings;
  source.recordings.clear();
  choose_ranks();
  const std::vector<int64_t> block_sizes = align::chosen_block_sizes(request);
  if (block_sizes.size() > 1)
    throw bad_input("--block-size is '{}': a layer has one, so give one", request.flag("--block-size"));
  block_size_ = static_cast<int>(block_sizes.front());
  if (request.tokens && !request.has_batch_sizes && *request.tokens > LayerSetup::largest_batch()) {
    throw bad_input("a layer takes its tokens in one batch, and {} are too many: give --tokens {} or fewer",
                    with_commas(*request.tokens), LayerSetup::largest_batch());
  }
}

void LayerSetup::choose_ranks() {
  StageRequest asked = request.for_part(layout_info());
  asked.flags.try_emplace("--placement", "contiguous");
  asked.flags["--activation-dtype"] = name_of(DType::bf16);
  if (world_size() > 0) asked.flags.try_emplace("--ep", std::to_string(world_size()));
  parallelism_ = chosen_parallelism(source.outline.spec, asked);
  if (world_size() > 0 && parallelism_.ranks != std::vector<int64_t>{world_size()})
    throw bad_input("--ep is '{}', and torchrun started {}: leave it out", asked.flag("--ep"),
                    counted(world_size(), "rank"));
}

int64_t LayerSetup::largest_batch() const {
  const RouterSpec& spec = source.outline.spec;
  return std::min({Setup::largest_batch(), max_layer_batch, max_layer_values / spec.rule.top_k / spec.hidden});
}

std::vector<int64_t> LayerSetup::usual_batch_sizes() const {
  const int64_t largest = request.tokens.value_or(std::min<int64_t>(request.quick ? 64 : 1024, largest_batch()));
  std::vector<int64_t> sizes = {1, 16, 128};
  std::erase_if(sizes, [&](int64_t size) { return size >= largest; });
  sizes.push_back(largest);
  return sizes;
}

std::shared_ptr<Trial> LayerSetup::trial(const ReadTokens& read, int64_t first, int64_t count) {
  Layer layer{.fixture = read(first, count),
              .bank = experts_->bank(),
              .judged_rows = experts_->budget(),
              .parallelism = parallelism_,
              .block_size = block_size_,
              .launch = {dtypes, request.row_stride, request.pdl},
              .strict = request.strict};
  Fixture& fixture = layer.fixture;
  std::erase_if(fixture.recordings,
                [&](const Recording& one) { return std::ranges::count(recordings_, one.name) == 0; });
  // A saved failure does not hold its experts, but says how to have them again.
  fixture.provenance.merge(experts_->trial(read, first, 1)->evidence().provenance);
  if (norm_) {
    layer.norm = norm_->trial(read, first, count);
    if (!fixture.norm) fixture.origin = Origin::synthetic;
    fixture.norm = dynamic_cast<const norm::NormTrial&>(*layer.norm).norm();
  }
  layer.usable = layer.router_on(run_of(0, fixture.tokens.count()), fixture.tokens.hidden)->tokens_with_answers();
  std::erase_if(layer.usable, [&](int64_t token) { return layer.norm && !layer.norm->has_answer(token); });
  if (layer.usable.empty()) {
    throw bad_input("the first {} of {} are padding or not finite: give another fixture, or more --tokens",
                    counted(count, "token"), fixture.name);
  }
  return std::make_shared<LayerTrial>(std::move(layer));
}

Details LayerSetup::run_details() const {
  std::vector<std::string> placements;
  for (const Placement placement : parallelism_.placements) placements.push_back(name_of(placement));
  const Details own = {{"ep", format_number_list(parallelism_.ranks)},
                       {"dp", int64_t{parallelism_.senders(static_cast<int>(parallelism_.ranks.back()))}},
                       {"placement", join(placements, ", ")},
                       {"processes", int64_t{world_size()}},
                       {"padded_hidden", int64_t{parallelism_.padded_hidden}},
                       {"block_size", int64_t{block_size_}}};
  return own.with(experts_->run_details()).with(norm_ ? norm_->run_details().only({"norm"}) : Details());
}

}  // namespace routerlab::layer
