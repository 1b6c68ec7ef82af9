// The worker's loop: one request in, one reply out.
#include <fcntl.h>
#include <omp.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <tuple>

#include "core/support/progress.h"
#include "runtime/protocol/channel.h"
#include "runtime/protocol/host_environment.h"
#include "runtime/protocol/requests_json.h"
#include "runtime/worker/gpu.h"
#include "runtime/worker/layout_server.h"
#include "runtime/worker/opening.h"
#include "runtime/worker/run_case.h"
#include "runtime/worker/runs.h"
#include "runtime/worker/timing/timing_server.h"

namespace routerlab {
namespace {

class Server {
 public:
  explicit Server(rl_tier_opener opener) : tiers_(opener) {}

  Message answer(Message request) {
    const std::string verb = request.fields.at("verb");
    const Json& with = request.fields["with"];
    if (verb == "environment") return {environment(), {}};
    if (verb == "open") {
      const TierInfo info = tiers_.pipeline(with).info;
      return {{{"info", info}, {"versions", tiers_.versions()}}, {}};
    }
    if (verb == "time") return timing_.answer(request);
    if (verb == "layout") return layouts_.answer(request);
    if (verb == "load" || verb == "rewrite") {
      load(with, request.matrices, verb == "rewrite");
    } else {
      return answer_for_case(verb, with.contains("case") ? with.at("case") : with, with);
    }
    return {};
  }

 private:
  Message answer_for_case(const std::string& verb, const Case& which, const Json& with) {
    Pipeline& pipeline = tiers_.pipeline(which.tier);
    if (!pipeline.info.unavailable.empty())
      throw TierCrash("the new worker cannot run it: " + pipeline.info.unavailable);
    ResidentFixture& fixture = resident(pipeline.info.device);
    if (verb == "warm_up") {
      warm_up(pipeline, fixture, which);
      return {};
    }
    if (verb == "declines") return {CallPlan(pipeline, fixture, which).declined, {}};
    if (verb == "first_call") return {watch_first_call(CallPlan(pipeline, fixture, which), fixture), {}};
    if (verb == "kernels") return {list_kernels(pipeline, fixture, which, with.at("batch_sizes")), {}};
    if (verb != "run") throw machine_unable("the worker does not know '{}': it is from another build", verb);
    const auto launches = with.at("launches").get<Launches>();
    prepare_router(fixture, which.tier, launches.condition);
    RunReply reply = run_case(CallPlan(pipeline, fixture, which), fixture, launches);
    Message message{reply, {}};
    message.fields["declaration"] = reply.outputs.declaration;
    for (Matrix* output : {&reply.outputs.logits, &reply.outputs.ids, &reply.outputs.weights}) {
      message.matrices.push_back(std::move(*output));
    }
    return message;
  }

  void prepare_router(ResidentFixture& fixture, const std::string& tier, Condition condition) {
    if (fixture.must_move_router(condition)) {
      tiers_.forget_states();
      fixture.move_router(condition);
    }
    // A tier that wrote to the router must not make the next one fail.
    if (!last_tier_.empty() && last_tier_ != tier) {
      for (auto& [device, resident] : residents_) resident.restore_router();
    }
    last_tier_ = tier;
  }

  static Environment environment() {
    Environment result = host_environment();
    result.threads = omp_get_max_threads();
    gpu::describe(result);
    return result;
  }

  void load(const RoutingRule& rule, std::vector<Matrix>& matrices, bool in_place) {
    timing_.forget_fixture();
    tiers_.forget_states();
    last_tier_.clear();
    const auto take = [&](size_t index) { return std::move(matrices.at(index)); };
    Router router{rule, take(0), take(1), take(2), take(3), take(4)};
    // A tier may cache what it derives from a weight by its address. So arrays that come again stay where they are,
    // and others never take their place.
    const auto arrays = [](const Router& of) {
      return std::tie(of.weight, of.bias, of.selection_bias, of.expert_scale, of.hash_table);
    };
    Tokens tokens{take(5), take(6), take(7), take(8)};
    in_place = in_place && !residents_.empty() && spec_of(router, tokens) == spec_of(router_, tokens_);
    if (!in_place && (was_rewritten_ || arrays(router) != arrays(router_))) {
      for (auto& [device, resident] : residents_) resident.retire_router();
      residents_.clear();
    }
    router_ = std::move(router);
    tokens_ = std::move(tokens);
    was_rewritten_ = in_place;
    for (auto& [device, resident] : residents_) resident.reload();
  }

  ResidentFixture& resident(Device device) {
    return residents_.try_emplace(device, device, router_, tokens_).first->second;
  }

  // Each member uses only those above it.
  SpareMemory spare_memory_;
  std::string last_tier_;
  bool was_rewritten_ = false;  // so a tier may hold a stale copy for these addresses
  Router router_;
  Tokens tokens_;
  std::map<Device, ResidentFixture> residents_;
  OpenTiers tiers_;
  LayoutServer layouts_;
  TimingServer timing_{tiers_, [this](Device device) -> ResidentFixture& { return resident(device); }};
};

// A tier's child must not answer requests, or keep the socket open after the worker has died.
std::atomic<int> socket_in_use = -1;

void close_socket_in_child() {
  if (socket_in_use >= 0) close(socket_in_use.exchange(-1));
}

void answer_one(Server& server, int socket) {
  Message request = receive_message(socket);
  Message reply;
  Json fields;
  try {
    reply = server.answer(std::move(request));
    fields = {{"result", reply.fields}};
  } catch (const Error& error) {
    fields = {{"error", error.what()}, {"exit_code", static_cast<int>(error.code())}};
  } catch (const NotMeasurable& error) {
    fields = {{"error", error.what()}, {"not_measurable", true}};
  } catch (const std::exception& error) {
    fields = {{"error", error.what()}};
  }
  if (socket_in_use < 0) _exit(0);  // a tier forked, and its child has come back here
  if (fields.contains("error") && !gpu::healthy()) fields = {{"error", fields["error"]}, {"spoilt", true}};
  std::vector<const Matrix*> matrices;
  for (const Matrix& matrix : reply.matrices) matrices.push_back(&matrix);
  send_message(socket, fields, matrices);
}

}  // namespace
}  // namespace routerlab

int rl_worker_serve(int socket, rl_tier_opener opener) {
  // A compiler that a tier starts must not keep the socket open after a crash.
  fcntl(socket, F_SETFD, FD_CLOEXEC);
  static std::once_flag registered;
  std::call_once(registered, [] { pthread_atfork(nullptr, nullptr, routerlab::close_socket_in_child); });
  routerlab::socket_in_use = socket;
  routerlab::remember_working_folder();
  int status = 0;
  try {
    routerlab::Server server(opener);
    for (;;) routerlab::answer_one(server, socket);
  } catch (const routerlab::ChannelClosed&) {
    status = 0;
  } catch (const std::exception& error) {
    routerlab::tell("routerlab's worker stopped: {}", error.what());
    status = 1;
  }
  routerlab::socket_in_use = -1;
  return status;
}
