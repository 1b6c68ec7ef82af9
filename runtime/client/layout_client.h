// Running and timing layout tiers in the worker.
#pragma once

#include "runtime/client/tier_list.h"
#include "runtime/protocol/layout_requests.h"
#include "stages/layout/results.h"

namespace routerlab {

// Expands `all` and `peers`, drops repeats, and throws bad_input for a name that means nothing.
std::vector<ListedTier> list_layout_tiers(std::string_view list);

// A request sends the step's inputs, and no others. A tier's failure is thrown as TierCrash.
class LayoutClient {
 public:
  LayoutClient(WorkerOptions options, const std::vector<ListedTier>& tiers);

  // Fills in the start of the outcome. Returns false, with the verdict and its reason, if it cannot run here.
  bool open(const ListedTier& tier, LayoutTier& outcome);
  Environment environment();

  LayoutReply run(const LayoutCase& which, const LayoutMatrices& inputs);
  // The outputs of a second call on the same buffers: on a GPU, the replay of a graph. Throws NotMeasurable if the
  // tier cannot be captured.
  LayoutReply run_again(const LayoutCase& which, const LayoutMatrices& inputs);

  // The rows of a timed step need not be sent. Returns the timer's number, or why the tier declines.
  struct Timer {
    int number = 0;
    std::string declined;
  };
  Timer build_timer(const LayoutCase& which, const LayoutMatrices& inputs, Method method);
  double microseconds(int timer);
  void drop_timers();

 private:
  LayoutReply outputs(const char* verb, const LayoutCase& which, const LayoutMatrices& inputs);

  WorkerClient worker_;
  Variables versions_;
};

}  // namespace routerlab
