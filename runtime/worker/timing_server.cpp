#include "runtime/worker/timing_server.h"

#include "runtime/channel.h"
#include "runtime/timing_json.h"
#include "runtime/worker/timers.h"

namespace routerlab {

struct TimingServer::Held {
  std::vector<std::unique_ptr<Chain>> chains;
};

TimingServer::TimingServer(OpenTiers& tiers, std::function<ResidentFixture&(Device)> resident)
    : tiers_(tiers), resident_(std::move(resident)), held_(std::make_unique<Held>()) {}

TimingServer::~TimingServer() = default;

void TimingServer::forget_fixture() { held_->chains.clear(); }

Message TimingServer::answer(const Message& request) {
  const Json& with = request.fields.at("with");
  const std::string verb = with.at("verb");
  if (verb == "rotation") return {resident_(Device::gpu).rotation(), {}};
  if (verb == "replay_chain") return {held_->chains.at(with.at("chain").get<size_t>())->replay(), {}};
  if (verb == "drop_chains") {
    held_->chains.clear();
    return {};
  }
  const Case which = with.at("case");
  Pipeline& pipeline = tiers_.pipeline(which.tier);
  if (!pipeline.info.unavailable.empty()) throw TierCrash("the new worker cannot run it: " + pipeline.info.unavailable);
  ResidentFixture& fixture = resident_(pipeline.info.device);
  const CallPlan plan(pipeline, fixture, which);
  if (verb == "spans") return {measure_spans(pipeline, plan, fixture), {}};
  if (verb == "host_times") return {measure_host_times(plan, fixture, with.at("budget_seconds")), {}};
  if (verb != "build_chain") throw machine_unable("the worker does not know '{}': it is from another build", verb);
  const bool behind_producer = with.at("method").get<Method>() == Method::behind_producer;
  held_->chains.push_back(std::make_unique<Chain>(pipeline, plan, fixture, behind_producer));
  return {held_->chains.size() - 1, {}};
}

}  // namespace routerlab
