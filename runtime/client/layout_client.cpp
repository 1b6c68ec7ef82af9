#include "runtime/client/layout_client.h"

#include <algorithm>
#include "runtime/protocol/channel.h"
#include "runtime/protocol/layout_json.h"

namespace routerlab {
namespace {

Message ask(WorkerClient& worker, const char* verb, Json with = {}, const std::vector<const Matrix*>& matrices = {}) {
  with["verb"] = verb;
  return worker.layout({std::move(with), {}}, matrices);
}

std::vector<const Matrix*> inputs_to_send(LayoutStep step, const LayoutMatrices& matrices) {
  std::vector<const Matrix*> inputs;
  for (const LayoutBuffer buffer : inputs_of(step)) inputs.push_back(&matrices[buffer]);
  return inputs;
}

WorkerOptions hosting(WorkerOptions options, const std::vector<ListedTier>& tiers) {
  options.python = std::ranges::any_of(tiers, [](const ListedTier& tier) {
    const TierKind kind = parse_layout_tier(tier.name).kind;
    return kind == TierKind::python || kind == TierKind::peer;
  });
  return std::move(options).in_one_process();
}

}  // namespace

std::vector<ListedTier> list_layout_tiers(std::string_view list) {
  std::vector<ListedTier> tiers;
  const auto add = [&](const std::string& name, bool named) {
    const auto known = std::ranges::find(tiers, name, &ListedTier::name);
    if (known == tiers.end()) return tiers.push_back({name, named});
    known->named |= named;
  };
  for (const std::string& piece : split(list, ',')) {
    const std::string name(trimmed(piece));
    const std::string lower = lower_case(name);
    if (lower != "all" && lower != "peers") {
      add(parse_layout_tier(name).target == lower ? lower : name, true);
      continue;
    }
    for (const RegisteredTier& tier : registered_layout_tiers()) {
      if ((tier.kind == TierKind::peer) == (lower == "peers")) add(tier.name, false);
    }
  }
  return tiers;
}

LayoutClient::LayoutClient(WorkerOptions options, const std::vector<ListedTier>& tiers)
    : worker_(hosting(std::move(options), tiers)) {
  worker_.start();
}

bool LayoutClient::open(const ListedTier& tier, LayoutTier& outcome) {
  outcome.name = tier.name;
  outcome.named = tier.named;
  try {
    LayoutTierInfo info = ask(worker_, "open", {{"tier", tier.name}}).fields;
    versions_.merge(info.versions);
    outcome.device = info.device;
    outcome.steps = info.steps;
    outcome.reason = info.unavailable;
  } catch (const TierCrash& crash) {
    outcome.verdict = Verdict::crashed;
    outcome.reason = fmt::format("while loading: {}", crash.what());
  }
  return outcome.reason.empty();
}

Environment LayoutClient::environment() {
  Environment found = worker_.environment();
  found.versions.insert(versions_.begin(), versions_.end());
  return found;
}

LayoutReply LayoutClient::outputs(const char* verb, const LayoutCase& which, const LayoutMatrices& inputs) {
  Message message = ask(worker_, verb, {{"case", which}}, inputs_to_send(which.step, inputs));
  LayoutReply reply = message.fields;
  for (size_t i = 0; i < message.matrices.size(); ++i)
    reply.outputs[outputs_of(which.step).at(i)] = std::move(message.matrices[i]);
  return reply;
}

LayoutReply LayoutClient::run(const LayoutCase& which, const LayoutMatrices& inputs) {
  return outputs("run", which, inputs);
}

LayoutReply LayoutClient::run_again(const LayoutCase& which, const LayoutMatrices& inputs) {
  return outputs("run_again", which, inputs);
}

LayoutClient::Timer LayoutClient::build_timer(const LayoutCase& which, const LayoutMatrices& inputs, Method method) {
  const Json reply =
      ask(worker_, "build_timer", {{"case", which}, {"method", method}}, inputs_to_send(which.step, inputs)).fields;
  return {reply.value("timer", 0), reply.at("declined")};
}

double LayoutClient::microseconds(int timer) { return ask(worker_, "time", {{"timer", timer}}).fields; }
void LayoutClient::drop_timers() { ask(worker_, "drop_timers"); }

}  // namespace routerlab
