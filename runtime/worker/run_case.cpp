#include "runtime/worker/run_case.h"

#include "core/support/text.h"
#include "runtime/worker/stress.h"
#include "runtime/worker/timing/gpu_timing.h"

namespace routerlab {
namespace {

using Views = std::array<View, 3>;  // logits, ids and weights

class Run {
 public:
  Run(const CallPlan& plan, ResidentFixture& fixture, const Launches& launches)
      : fixture_(fixture),
        device_(fixture.device()),
        launches_(launches),
        call_(plan, fixture, under(Condition::slow_input)) {
    const View& input = call_.input();
    if (under(Condition::late_producer)) staging_ = Buffer(device_, input.dtype, input.rows, input.columns);
    if (under(Condition::overlap)) rival_.emplace(plan, fixture);
    call_.poisoned = launches.poisoned;
    if (under(Condition::idle)) call_.place = [](Batch& /*batch*/) { gpu::synchronize(); };
  }

  RunReply go() {
    if (under(Condition::graph)) capture();
    int64_t launch = 0;
    for (; rival_ && launch + 1 < launches_.count; launch += 2) launch_two_at_once(launch);
    for (; launch < launches_.count; ++launch) {
      load(call_, launch);
      if (launches_.watch_inputs) inputs_ = call_.download_inputs();
      launch_once();
      gather(launch);
      // Two launches that overlapped would hide each other's delays.
      if (!under(Condition::none)) synchronize(device_);
      if (launches_.watch_inputs) compare_inputs();
    }
    synchronize(device_);
    return reply();
  }

 private:
  bool under(Condition condition) const { return launches_.condition == condition; }

  void load(Call& call, int64_t launch) {
    call.load_tokens(launch * call.input().rows, launches_.tokens, staging_.view());
    if (staging_.view()) fill(device_, call.input(), nan_byte);
    call.prefill_outputs();
  }

  // Both streams are held until both calls are queued, or Python would be too slow to make them meet.
  void launch_two_at_once(int64_t first) {
    load(call_, first);
    load(*rival_, first + 1);
    synchronize(device_);
    gpu::hold_stream();
    launched_ = call_.launch(0, true);
    gather(first);
    {
      const gpu::OnSecondStream second;
      gpu::hold_stream();
      launched_ = rival_->launch(0, true);
      gather(first + 1);
    }
    gpu::release_held_kernels();
    synchronize(device_);
  }

  // On a batch that no replay gets, and after a plain launch, in which a tier may compile or pack weights.
  void capture() {
    load(call_, launches_.count);
    call_.launch(0, true);
    synchronize(device_);
    graph_ = gpu::capture([&] { launched_ = call_.launch(0, true); });
  }

  void launch_once() {
    if (graph_) return graph_->launch();
    const bool held = under(Condition::host_writer) || under(Condition::late_producer);
    if (held) synchronize(device_);
    if (!under(Condition::none) && !under(Condition::idle)) gpu::scrub_shared_memory();
    if (under(Condition::host_writer)) gpu::write_to_host_meanwhile();
    if (under(Condition::late_producer)) gpu::produce_late(call_.input(), staging_.view());
    launched_ = call_.launch(0, true);
    if (held) gpu::release_held_kernels();
    if (under(Condition::idle)) synchronize(device_);
    used_own_memory_ |= launched_.used_own_memory;
  }

  // On the device, so that the host waits only once.
  void gather(int64_t launch) {
    Views from = {launched_.logits, launched_.ids, launched_.weights};
    Views to;
    for (size_t i = 0; i < from.size(); ++i) {
      View& output = from[i];
      Buffer& all = gathered_[i];
      if (output) output = output.slice(launches_.first_row, output.rows - launches_.first_row);
      if (launch == 0 && output) all = Buffer(device_, output.dtype, launches_.count * output.rows, output.columns);
      if (static_cast<bool>(output) != static_cast<bool>(all.view()) || (output && output.dtype != all.view().dtype))
        throw TierCrash("what it returns, or the types, changed between two launches of one batch size");
      if (output) to[i] = all.view().slice(launch * output.rows, output.rows);
    }
    if (under(Condition::consumer)) return gpu::consume(to, from);
    for (size_t i = 0; i < from.size(); ++i) copy(device_, to[i], from[i]);
  }

  void compare_inputs() {
    const std::array names = {call_.is_gate() ? "logits" : "hidden states", "token ids", "padding mask"};
    const std::array<Matrix, 3> now = call_.download_inputs();
    for (size_t i = 0; i < now.size(); ++i) {
      if (now[i] != inputs_[i]) add_once(changed_inputs_, names[i]);
    }
    for (const std::string& name : fixture_.changed_arrays()) add_once(changed_inputs_, name);
  }

  RunReply reply() const {
    return {.outputs = {download(device_, gathered_[0].view()), download(device_, gathered_[1].view()),
                        download(device_, gathered_[2].view()), launched_.declaration},
            .stage = launched_.stage,
            .logits_dtype = call_.plan().first.shapes.logits.dtype,
            .used_own_memory = used_own_memory_,
            .overruns = launches_.watch_guards ? call_.overruns() : std::vector<std::string>(),
            .changed_inputs = changed_inputs_};
  }

  ResidentFixture& fixture_;
  Device device_;
  const Launches& launches_;
  Call call_;
  std::optional<Call> rival_;
  Buffer staging_;  // what a late producer copies to the input
  std::unique_ptr<gpu::Graph> graph_;
  Launched launched_;
  bool used_own_memory_ = false;
  std::array<Buffer, 3> gathered_;
  std::array<Matrix, 3> inputs_;
  std::vector<std::string> changed_inputs_;
};

}  // namespace

RunReply run_case(const CallPlan& plan, ResidentFixture& fixture, const Launches& launches) {
  return Run(plan, fixture, launches).go();
}

}  // namespace routerlab
