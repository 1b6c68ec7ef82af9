#include "runtime/timing_client.h"

#include "runtime/channel.h"
#include "runtime/timing_json.h"

namespace routerlab {
namespace {

Json ask(WorkerClient& worker, const char* verb, Json with = {}) {
  with["verb"] = verb;
  return worker.time({std::move(with), {}}).fields;
}

}  // namespace

Rotation TimingClient::rotation() { return ask(worker_, "rotation"); }

int TimingClient::build_chain(const Case& which, Method method) {
  return ask(worker_, "build_chain", {{"case", which}, {"method", method}});
}

double TimingClient::replay_chain(int chain) { return ask(worker_, "replay_chain", {{"chain", chain}}); }
void TimingClient::drop_chains() { ask(worker_, "drop_chains"); }
SpanReply TimingClient::spans(const Case& which) { return ask(worker_, "spans", {{"case", which}}); }

std::vector<double> TimingClient::host_times(const Case& which, double budget_seconds) {
  return ask(worker_, "host_times", {{"case", which}, {"budget_seconds", budget_seconds}});
}

}  // namespace routerlab
