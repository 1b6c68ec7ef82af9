#include "runtime/worker/run_case.h"

#include "core/support/text.h"
#include "runtime/worker/stress.h"
#include "runtime/worker/timing/gpu_timing.h"

namespace routerlab {
namespace {

class Run {
 public:
  Run(const CallPlan& plan, Resident& problem, const Launches& launches)
      : problem_(problem),
        device_(problem.device()),
        launches_(launches),
        call_(plan, problem, under(Condition::slow_input)) {
    const View input = call_.input();
    if (under(Condition::late_producer)) staging_ = Buffer(device_, input.dtype, input.rows, input.columns);
    if (under(Condition::overlap)) rival_.emplace(plan, problem);
    call_.poisoned = launches.poisoned;
    if (under(Condition::idle)) call_.place = [](Batch& /*batch*/, bool /*is_first*/) { gpu::synchronize(); };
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
  struct Gathered {
    Buffer buffer;
    int64_t rows = 0;  // that are filled
  };

  bool under(Condition condition) const { return launches_.condition == condition; }

  void load(Call& call, int64_t launch) {
    call.load_tokens(launch * call.plan().which.batch_size, launches_.tokens, staging_.view());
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
  }

  // On the device, so that the host waits only once.
  void gather(int64_t launch) {
    constexpr const char* unsteady = "what it returns, or the types, changed between two launches of one batch size";
    if (launch > 0 && launched_.results.size() != gathered_.size()) throw TierCrash(unsteady);
    used_own_memory_ |= launched_.used_own_memory;
    std::vector<std::pair<View, View>> copies;
    for (auto [spec, result] : launched_.results) {
      if (spec->per_token) result = result.slice(launches_.first_row, result.rows - launches_.first_row);
      Gathered& all = gathered_[spec->name];
      // A length that the tier chooses may follow from the tokens.
      const int64_t room = launches_.count * (spec->any_length ? std::max(result.rows, spec->shape.rows) : result.rows);
      if (launch == 0) all.buffer = Buffer(device_, result.dtype, room, result.columns);
      const View& whole = all.buffer.view();
      const bool fits = spec->any_length ? all.rows + result.rows <= whole.rows : room == whole.rows;
      if (!whole || result.dtype != whole.dtype || !fits) throw TierCrash(unsteady);
      copies.emplace_back(whole.slice(all.rows, result.rows), result);
      all.rows += result.rows;
      if (spec->any_length) ends_[spec->name].push_back(all.rows);
    }
    if (under(Condition::consumer)) return gpu::consume(copies);
    for (const auto& [to, from] : copies) copy(device_, to, from);
  }

  void compare_inputs() {
    const auto now = call_.download_inputs();
    for (size_t i = 0; i < now.size(); ++i) {
      if (now[i] != inputs_[i]) add_once(changed_inputs_, now[i].first);
    }
    for (const std::string& name : problem_.changed_constants()) add_once(changed_inputs_, name);
  }

  RunReply reply() const {
    const CallPlan& plan = call_.plan();
    Returned outputs{.rows = launches_.count * (plan.which.batch_size - launches_.first_row)};
    for (const auto& [name, all] : gathered_)
      outputs.tensors[name] = download(device_, all.buffer.view().slice(0, all.rows));
    for (size_t i = 0; i < launched_.steps; ++i) outputs.declarations.push_back(plan.steps[i].terms.declaration);
    return {.outputs = std::move(outputs),
            .launches = launches_.count,
            .ends = ends_,
            .stage = launched_.stage,
            .signature = plan.signature(),
            .used_own_memory = used_own_memory_,
            .overruns = launches_.watch_guards ? call_.overruns() : std::vector<std::string>(),
            .changed_inputs = changed_inputs_};
  }

  Resident& problem_;
  Device device_;
  const Launches& launches_;
  Call call_;
  std::optional<Call> rival_;
  Buffer staging_;  // what a late producer copies to the input
  std::unique_ptr<gpu::Graph> graph_;
  Launched launched_;
  bool used_own_memory_ = false;
  std::map<std::string, Gathered> gathered_;
  std::map<std::string, std::vector<int64_t>> ends_;
  std::vector<std::pair<std::string, Matrix>> inputs_;
  std::vector<std::string> changed_inputs_;
};

}  // namespace

RunReply run_case(const CallPlan& plan, Resident& problem, const Launches& launches) {
  return Run(plan, problem, launches).go();
}

}  // namespace routerlab
