// Kernel names cannot tell, since Triton's specialisations share one. The driver's module loads can, and so can new
// files in the caches.
#include "verify/audits/warm_up_audit.h"

#include "core/support/files.h"
#include "core/support/progress.h"
#include "core/support/text.h"

#include <fmt/core.h>

namespace routerlab {
namespace {

constexpr std::array cache_variables = {"CUDA_CACHE_PATH",      "TRITON_CACHE_DIR",     "TORCHINDUCTOR_CACHE_DIR",
                                        "TORCH_EXTENSIONS_DIR", "TVM_FFI_CACHE_DIR",    "FLASHINFER_WORKSPACE_BASE",
                                        "SGLANG_CACHE_DIR",     "SGLANG_JIT_CACHE_DIR", "XDG_CACHE_HOME"};

int count_files(const std::filesystem::path& folder) {
  int files = 0;
  std::error_code error;  // a compiler's helper may be removing its scratch files
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code ignored;
    files += entry->is_regular_file(ignored) ? 1 : 0;
  }
  return files;
}

}  // namespace

void audit_warm_up(Subject& subject, Workload& workload, const std::vector<Case>& cases) {
  TierResult& result = subject.result;
  Tally& tally = subject.tally;
  if (subject.worker.is_caller()) {
    return tally.skip(checks::warmup, "it needs a fresh process: give a function that can be imported by name");
  }
  const TemporaryFolder caches;
  Variables variables;
  for (const char* name : cache_variables) {
    std::filesystem::create_directory(caches.path() / name);
    variables[name] = (caches.path() / name).string();
  }
  const std::unique_ptr<WorkerClient> fresh = subject.worker.sibling(variables);
  const auto holding = [&](const Case& which) -> WorkerClient& { return fresh->on(workload.problem(which)); };
  try {
    show_progress("warming up " + result.name + " with empty caches");
    // M = 0 may launch nothing.
    const Case& smallest = cases[cases.size() > 1 && cases.front().batch_size == 0 ? 1 : 0];
    for (const int64_t size : holding(smallest).warm_up(smallest)) {
      const Case which = smallest.at(size);
      if (holding(which).declines(which).empty()) fresh->run(which, {});
    }
    for (const Case& which : cases) {
      show_progress(fmt::format("first call of {} at M = {}", result.name, which.batch_size));
      const int files_before = count_files(caches.path());
      const FirstCallReply call = holding(which).first_call(which);
      const int files = std::max(0, count_files(caches.path()) - files_before);
      if (call.modules_loaded + files == 0) continue;
      result.late_loads.push_back({which.batch_size, call.modules_loaded, files, call.cost_ms});
      tally.fail(
          {checks::warmup, which.batch_size, -1, no_expert,
           fmt::format("its first call at M = {} loaded {} and compiled {}, which cost {:.1f} ms. Add that size "
                       "to its warm-up, or stop specialising on it",
                       which.batch_size, counted(call.modules_loaded, "module"), counted(files, "file"), call.cost_ms)},
          std::ssize(result.late_loads));
    }
    tally.ran(checks::warmup);
  } catch (const NotMeasurable& cause) {
    tally.skip(checks::warmup, cause.what());
  } catch (const TierCrash& crash) {
    throw TierCrash(fmt::format("in the warm-up audit: {}", crash.what()));
  }
}

}  // namespace routerlab
