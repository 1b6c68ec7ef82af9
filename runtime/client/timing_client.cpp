#include "runtime/client/timing_client.h"

#include "runtime/protocol/channel.h"
#include "runtime/protocol/timing_json.h"

namespace routerlab {
namespace {

Json ask(WorkerClient& worker, const char* verb, Json with = {}) {
  with["verb"] = verb;
  return worker.time({std::move(with), {}}).fields;
}

}  // namespace

Rotation TimingClient::rotation() { return ask(worker_, "rotation"); }

int TimingClient::build_chain(const TimedCase& timed) { return ask(worker_, "build_chain", {{"timed", timed}}); }
Replay TimingClient::replay_chain(int chain) { return ask(worker_, "replay_chain", {{"chain", chain}}); }
void TimingClient::drop_chains() { ask(worker_, "drop_chains"); }
SpanReply TimingClient::spans(const TimedCase& timed) { return ask(worker_, "spans", {{"timed", timed}}); }
GpuWatch TimingClient::watch_gpu(bool count_processes) { return ask(worker_, "watch", {{"count", count_processes}}); }
Ceilings TimingClient::ceilings() { return ask(worker_, "ceilings"); }

}  // namespace routerlab
