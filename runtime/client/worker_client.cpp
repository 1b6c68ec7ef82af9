#include "runtime/client/worker_client.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>

#include "core/support/files.h"
#include "core/support/progress.h"
#include "runtime/protocol/channel.h"
#include "runtime/protocol/host_environment.h"
#include "runtime/protocol/requests_json.h"
#include "runtime/protocol/tier_name.h"

namespace routerlab {
namespace {

// A tier that compiles looks like one that hangs, so say how long is left. Returns the seconds that are.
double wait_aloud(int socket, double limit) {
  constexpr int step = 15;
  int waited = 0;
  for (pollfd reply{socket, POLLIN, 0}; waited + step < limit && poll(&reply, 1, 1000 * step) == 0;) {
    waited += step;
    show_progress(fmt::format("no answer for {} s; at --timeout {:g} the tier counts as hung", waited, limit));
  }
  return limit - waited;
}

}  // namespace

WorkerClient::WorkerClient(WorkerOptions options)
    : options_(std::move(options)), is_caller_(options_.caller.socket >= 0 && options_.caller_hosts_all) {
  if (options_.caller.socket < 0 || is_caller_) return;
  caller_ = std::make_unique<WorkerClient>(WorkerOptions(options_).in_one_process());
  options_.caller.socket = -1;
}

WorkerClient::~WorkerClient() { stop(5); }

void WorkerClient::start() {
  if (socket_ >= 0) return;
  ever_started_ = true;
  socket_ = std::exchange(options_.caller.socket, -1);
  if (socket_ >= 0) return;
  Program program = options_.python && python_failure_.empty()
                        ? python_module("routerlab.worker")
                        : Program{{(installation_root() / "lib/routerlab/routerlab-worker").string()}, {}};
  program.variables.insert(options_.variables.begin(), options_.variables.end());
  process_ = std::make_unique<ChildProcess>(std::move(program));
  socket_ = process_->socket();
}

WorkerClient& WorkerClient::host_of(const std::string& tier) {
  const auto lives_in_caller = [&](const TierChoice& choice) {
    return std::ranges::count(options_.caller.tiers, choice.target) > 0;
  };
  return caller_ && std::ranges::any_of(parse_tier_name(tier).choices(), lives_in_caller) ? *caller_ : *this;
}

void WorkerClient::retire() {
  if (process_) stop(5);
}

std::string WorkerClient::stop(double patience_seconds) {
  std::string end = "closed the connection";
  if (process_) {
    end = process_->finish(patience_seconds);
  } else if (socket_ >= 0) {
    close(socket_);
  }
  process_.reset();
  socket_ = -1;
  greeted_ = loaded_ = false;
  return end;
}

Message WorkerClient::exchange(const Message& message, const std::vector<const Matrix*>& matrices) {
  Message reply;
  try {
    send_message(socket_, message.fields, matrices);
    // Starting Python and CUDA, and uploading a fixture, are not a tier's time to lose.
    const bool runs_tier = message.fields["verb"] != "environment" && message.fields["verb"] != "load";
    const double limit = runs_tier ? options_.timeout_seconds : std::max(options_.timeout_seconds, 600.0);
    reply = receive_message(socket_, std::chrono::duration<double>(wait_aloud(socket_, limit)));
  } catch (const ChannelClosed&) {
    throw TierCrash("the worker " + stop(5));
  } catch (const ChannelTimeout&) {
    stop(0);
    throw TierHang(fmt::format("no answer in {:g} s: it hangs, or needs a longer --timeout", options_.timeout_seconds));
  }
  if (!reply.fields.contains("error")) return {reply.fields["result"], std::move(reply.matrices)};
  const std::string error = reply.fields["error"];
  if (reply.fields.value("spoilt", false)) {
    stop(0);
    throw TierCrash(error);
  }
  if (reply.fields.contains("exit_code"))
    throw Error(static_cast<ExitCode>(reply.fields["exit_code"].get<int>()), error);
  if (reply.fields.contains("not_measurable")) throw NotMeasurable(error);
  throw TierError(error);
}

void WorkerClient::greet() {
  while (!greeted_) {
    start();
    try {
      exchange({{{"verb", "environment"}}, {}});
      greeted_ = true;
    } catch (const TierCrash& crash) {
      if (!options_.python || !python_failure_.empty()) {
        throw machine_unable("{} before it ran any tier. Any message above says why", crash.what());
      }
      // The other tiers can still run.
      python_failure_ = fmt::format(
          "it needs Python, and under {} {}. Install Python 3.10 or newer with torch, or set "
          "ROUTERLAB_PYTHON",
          python_module("").arguments[0], crash.what());
    }
  }
}

template <class Fields>
Message WorkerClient::request(const char* verb, const Fields& fields) {
  greet();
  if (!loaded_ && problem_) {
    std::vector<const Matrix*> values = problem_->values;
    std::erase(values, nullptr);
    exchange({{{"verb", "load"}, {"with", *problem_}}, {}}, values);
    loaded_ = true;
  }
  return exchange({{{"verb", verb}, {"with", fields}}, {}});
}

WorkerClient& WorkerClient::on(std::shared_ptr<const Problem> problem) {
  loaded_ &= problem == problem_;
  problem_ = std::move(problem);
  return *this;
}

std::unique_ptr<WorkerClient> WorkerClient::sibling(const Variables& variables) const {
  return std::make_unique<WorkerClient>(
      WorkerOptions{options_.python && python_failure_.empty(), options_.timeout_seconds, variables});
}

TierInfo WorkerClient::open(const std::string& tier, const StageInfo& stage) {
  greet();
  if (!python_failure_.empty() && parse_tier_name(tier).needs_python()) return {.unavailable = python_failure_};
  const Json reply = exchange({{{"verb", "open"}, {"with", Case{tier, stage.name}}}, {}}).fields;
  versions_.merge(reply.at("versions").get<Variables>());
  return reply.at("info").get<TierInfo>();
}

Environment WorkerClient::environment() {
  if (!ever_started_) return caller_ ? caller_->environment() : host_environment();
  greet();
  auto environment = exchange({{{"verb", "environment"}}, {}}).fields.get<Environment>();
  environment.versions.insert(versions_.begin(), versions_.end());
  if (caller_) environment.versions.insert(caller_->versions_.begin(), caller_->versions_.end());
  return environment;
}

std::string WorkerClient::declines(const Case& which) { return request("declines", which).fields; }

RunReply WorkerClient::run(const Case& which, const Launches& launches) {
  Message message = request("run", Json{{"which", which}, {"launches", launches}});
  auto reply = message.fields.get<RunReply>();
  reply.which = which;
  for (size_t i = 0; i < message.matrices.size(); ++i)
    reply.outputs.tensors[message.fields.at("names").at(i)] = std::move(message.matrices[i]);
  return reply;
}

std::vector<std::vector<KernelLaunch>> WorkerClient::kernels(const Case& which,
                                                             const std::vector<int64_t>& batch_sizes) {
  return request("kernels", Json{{"which", which}, {"batch_sizes", batch_sizes}}).fields;
}

std::vector<int64_t> WorkerClient::warm_up(const Case& which) { return request("warm_up", which).fields; }
FirstCallReply WorkerClient::first_call(const Case& which) { return request("first_call", which).fields; }
Rotation WorkerClient::rotation() { return request("rotation", nullptr).fields; }
int WorkerClient::build_chain(const TimedCase& timed) { return request("build_chain", timed).fields; }
Replay WorkerClient::replay_chain(int chain) { return request("replay_chain", chain).fields; }
void WorkerClient::drop_chains() { request("drop_chains", nullptr); }
SpanReply WorkerClient::spans(const TimedCase& timed) { return request("spans", timed).fields; }
GpuWatch WorkerClient::watch_gpu(bool count_processes) { return request("watch", count_processes).fields; }
Ceilings WorkerClient::ceilings() { return request("ceilings", nullptr).fields; }

}  // namespace routerlab
