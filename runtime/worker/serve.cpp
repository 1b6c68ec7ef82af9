// The worker's loop: one request in, one reply out.
#include <fcntl.h>
#include <omp.h>
#include <unistd.h>

#include <atomic>
#include <mutex>

#include "core/support/progress.h"
#include "runtime/protocol/channel.h"
#include "runtime/protocol/host_environment.h"
#include "runtime/protocol/requests_json.h"
#include "runtime/worker/gpu.h"
#include "runtime/worker/opening.h"
#include "runtime/worker/problems.h"
#include "runtime/worker/run_case.h"
#include "runtime/worker/runs.h"
#include "runtime/worker/timing/timers.h"

namespace routerlab {
namespace {

class Server {
 public:
  Server(std::span<const StageTiers> stages, rl_tier_opener opener) : tiers_(stages, opener) {}

  Message answer(Message request) {
    const std::string verb = request.fields.at("verb");
    const Json& with = request.fields["with"];
    if (verb == "environment") return {environment()};
    if (verb == "open") {
      const TierInfo info = tiers_.pipeline(with).info;
      return {{{"info", info}, {"versions", tiers_.versions()}}};
    }
    if (verb == "rotation") return {problems_.resident(Device::gpu).rotation()};
    if (verb == "replay_chain") return {chains_.at(with.get<size_t>())->replay()};
    if (verb == "watch") return {gpu::watch(with)};
    if (verb == "ceilings") return {gpu::measure_ceilings()};
    if (verb != "load" && verb != "drop_chains")
      return answer_for_case(verb, with.contains("which") ? with.at("which") : with, with);
    chains_.clear();
    bench_ = std::make_unique<Bench>();
    if (verb == "load") problems_.load(with, std::move(request.matrices));
    return {};
  }

 private:
  Message answer_for_case(const std::string& verb, const Case& which, const Json& with) {
    Pipeline& pipeline = tiers_.pipeline(which);
    if (!pipeline.info.unavailable.empty())
      throw TierCrash("the new worker cannot run it: " + pipeline.info.unavailable);
    Resident& problem = problems_.resident(pipeline.info.device);
    if (verb == "declines") return {CallPlan(pipeline, problem, which).declined};
    if (verb != "run") place_constants(problem, Condition::none);
    if (verb == "warm_up") return {warm_up(pipeline, problem, which)};
    if (verb == "first_call") return {watch_first_call(CallPlan(pipeline, problem, which), problem)};
    if (verb == "kernels") return {list_kernels(pipeline, problem, which, with.at("batch_sizes"))};
    if (verb == "spans") return {measure_spans(pipeline, problem, with)};
    if (verb == "build_chain") {
      chains_.push_back(std::make_unique<Chain>(pipeline, problem, with, *bench_));
      return {chains_.size() - 1};
    }
    if (verb != "run") throw machine_unable("the worker does not know '{}': it is from another build", verb);
    const auto launches = with.at("launches").get<Launches>();
    place_constants(problem, launches.condition);
    problem.hand_to(which.tier);
    RunReply reply = run_case(CallPlan(pipeline, problem, which), problem, launches);
    Message message{reply};
    for (auto& [name, matrix] : reply.outputs.tensors) {
      message.fields["names"].push_back(name);
      message.matrices.push_back(std::move(matrix));
    }
    return message;
  }

  void place_constants(Resident& problem, Condition condition) {
    if (!problem.must_move_constants(condition)) return;
    tiers_.forget_states(problem);
    problem.move_constants(condition);
  }

  static Environment environment() {
    Environment result = host_environment();
    result.threads = omp_get_max_threads();
    gpu::describe(result);
    return result;
  }

  // Each member uses only those above it.
  SpareMemory spare_memory_;
  OpenTiers tiers_;
  Problems problems_{tiers_};
  std::unique_ptr<Bench> bench_ = std::make_unique<Bench>();
  std::vector<std::unique_ptr<Chain>> chains_;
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

int serve(int socket, rl_tier_opener opener, std::span<const StageTiers> stages) {
  for (const StageTiers& stage : stages) register_stage(stage.info);
  // A compiler that a tier starts must not keep the socket open after a crash.
  fcntl(socket, F_SETFD, FD_CLOEXEC);
  static std::once_flag registered;
  std::call_once(registered, [] { pthread_atfork(nullptr, nullptr, close_socket_in_child); });
  socket_in_use = socket;
  remember_working_folder();
  int status = 0;
  try {
    Server server(stages, opener);
    for (;;) answer_one(server, socket);
  } catch (const ChannelClosed&) {
    status = 0;
  } catch (const std::exception& error) {
    tell("routerlab's worker stopped: {}", error.what());
    status = 1;
  }
  socket_in_use = -1;
  return status;
}

}  // namespace routerlab
