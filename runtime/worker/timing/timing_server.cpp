#include "runtime/worker/timing/timing_server.h"

#include "runtime/protocol/channel.h"
#include "runtime/protocol/timing_json.h"
#include "runtime/worker/timing/timers.h"

namespace routerlab {

struct TimingServer::Held {
  Bench bench;
  std::vector<std::unique_ptr<Chain>> chains;
};

TimingServer::TimingServer(OpenTiers& tiers, std::function<ResidentFixture&(Device)> resident)
    : tiers_(tiers), resident_(std::move(resident)), held_(std::make_unique<Held>()) {}

TimingServer::~TimingServer() = default;

void TimingServer::forget_fixture() { held_ = std::make_unique<Held>(); }

Message TimingServer::answer(const Message& request) {
  const Json& with = request.fields.at("with");
  const std::string verb = with.at("verb");
  if (verb == "rotation") return {resident_(Device::gpu).rotation(), {}};
  if (verb == "replay_chain") return {held_->chains.at(with.at("chain").get<size_t>())->replay(), {}};
  if (verb == "watch") return {gpu::watch(with.at("count")), {}};
  if (verb == "ceilings") return {gpu::measure_ceilings(), {}};
  if (verb == "drop_chains") {
    forget_fixture();
    return {};
  }
  const TimedCase timed = with.at("timed");
  Pipeline& pipeline = tiers_.pipeline(timed.which.tier);
  if (!pipeline.info.unavailable.empty()) throw TierCrash("the new worker cannot run it: " + pipeline.info.unavailable);
  ResidentFixture& fixture = resident_(pipeline.info.device);
  if (verb == "spans") return {measure_spans(pipeline, fixture, timed), {}};
  if (verb != "build_chain") throw machine_unable("the worker does not know '{}': it is from another build", verb);
  held_->chains.push_back(std::make_unique<Chain>(pipeline, fixture, timed, held_->bench));
  return {held_->chains.size() - 1, {}};
}

}  // namespace routerlab
