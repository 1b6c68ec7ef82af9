// Plans and the tuning table, which need no GPU.
#include <algorithm>

#include "core/model/presets.h"
#include "core/support/random.h"
#include "kernels/route/plan/plan_estimate.h"
#include "kernels/route/plan/tuning_table.h"
#include "tests/cpp/catch.h"

namespace routerlab::kernels {
namespace {

const std::string heading = "architecture,hidden,experts,weight_bytes,stage,tokens,plan,microseconds\n";
constexpr PlanDevice hopper{90, 132, true, true};
constexpr PlanDevice ampere{80, 108, false, false};

TEST_CASE("every plan has a name of its own", "[plans]") {
  for (const Plan& plan : all_plans()) CHECK(find_plan(plan_name(plan)) == plan);
  CHECK_FALSE(find_plan("fused-3x3"));
}

TEST_CASE("a table that a spreadsheet saved again reads as it did", "[plans]") {
  const std::string clean = heading + "90,2880,128,2,route,8,fused-16x8,2.50\n";
  for (const char* saved :
       {"\xEF\xBB\xBF"
        "architecture;hidden;experts;weight_bytes;stage;tokens;plan;microseconds;;\r\n"
        "90;2880;128;2;route;8;fused-16x8;2,5;;\r\n;;;;;;;;;\r\n",
        "\"architecture\",\"hidden\",\"experts\",\"weight_bytes\",\"stage\",\"tokens\",\"plan\",\"microseconds\"\r"
        "90,2880,128,2,\"route\",8,\"fused-16x8\",\"2,50\"\r",
        "My H100\nPlan\tnote\tarchitecture\thidden\texperts\tweight_bytes\tstage\ttokens\tmicroseconds\n"
        "fused-16x8\tkeep\t90\t2880\t128\t2\tRoute\t8\t2.5"}) {
    CHECK(TuningTable(saved, "mine.csv").text() == clean);
  }
  CHECK_THAT(TuningTable(heading + "90,\"2,880\",128,2,route,8,fused-16x8,2.5", "mine.csv").error(),
             ContainsSubstring("line 2 of mine.csv cannot be read: its hidden is '2,880'"));
}

TEST_CASE("any case gets a plan that fits it, on any GPU", "[plans]") {
  Random random(1);
  const auto up_to = [&](int bits) { return 1 + static_cast<int>(random.below(int64_t{1} << random.below(bits + 1))); };
  for (int i = 0; i < 500; ++i) {
    const PlanCase which{up_to(16), up_to(10), i % 3 == 0 ? 4 : 2, i % 2 == 0, up_to(20) - i % 2};
    for (const PlanDevice& device : {hopper, ampere, PlanDevice{120, 170, true, false}}) {
      const Plan plan = active_tuning_table().choose(which, device);
      INFO("case " << i << ": " << plan_name(plan));
      REQUIRE(plan_fits(plan, which, device));
      REQUIRE((device.has_wgmma || plan.kernel != PlanKernel::wgmma));
    }
  }
}

TEST_CASE("a relay fits only while its padded tiles fit the mailbox", "[plans]") {
  const auto fits = [](const char* name, int experts, int64_t tokens) {
    return plan_fits(find_plan(name).value(), {7168, experts, 2, true, tokens}, hopper);
  };
  CHECK(fits("wgmma-128x64-relay", 256, 4096));
  CHECK_FALSE(fits("wgmma-128x64-relay", 256, 4097));
  CHECK_FALSE(fits("wgmma-128x64-relay", 129, 4097));
  CHECK(fits("wgmma-128x64-relay", 384, 2688));
  CHECK_FALSE(fits("wgmma-128x64-relay-cluster4", 384, 2688));
}

TEST_CASE("runs cover a grid's parts, and no tile lies in more than two", "[plans]") {
  Random random(2);
  int handing = 0;
  for (int i = 0; i < 4000; ++i) {
    const Plan& plan = all_plans()[random.below(std::ssize(all_plans()))];
    const auto up_to = [&](int64_t most) { return 1 + static_cast<int>(random.below(most)); };
    const PlanCase which{up_to(8192), up_to(1024), i % 3 == 0 ? 4 : 2, true, up_to(20000)};
    const PlanDevice device{90, up_to(144), true, true};
    const PlanGrid grid = grid_of(plan, which);
    const PlanRuns runs = runs_of(plan, which, device);
    INFO("case " << i << ": " << plan_name(plan));
    const int64_t spare_parts = (runs.rows * runs.parts - grid.rows * canonical::parts) / grid.cluster_rows;
    REQUIRE(runs.rows % grid.cluster_rows == 0);
    REQUIRE((spare_parts >= 0 && spare_parts < runs.parts));
    if (!runs.hands_over()) continue;
    ++handing;
    REQUIRE(runs.rows * grid.columns <= device.multiprocessors);
    REQUIRE(runs.rows * grid.columns * plan.tokens * plan.experts * sizeof(float) <= max_handed_bytes);
    for (int64_t start = 0; start < canonical::parts * int64_t{runs.parts}; start += runs.parts)
      REQUIRE((start % canonical::parts == 0 || start % canonical::parts + runs.parts >= canonical::parts));
  }
  CHECK(handing > 100);
}

TEST_CASE("a rounded batch size is the next of a few, which round to themselves", "[plans]") {
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size <= 1280; size = rounded_batch_size(size + 1)) sizes.push_back(size);
  CHECK(sizes == std::vector<int64_t>{1,   2,   3,   4,   6,   8,   12,  16,  24,  32,  48,  64,  96,   128,  192,
                                      256, 320, 384, 448, 512, 576, 640, 704, 768, 832, 896, 960, 1024, 1152, 1280});
  for (const int64_t size : sizes) CHECK(rounded_batch_size(size) == size);
}

TEST_CASE("a row gives way where its tiles would leave half of the GPU idle", "[plans]") {
  const TuningTable table(heading + "90,7168,256,2,route,8192,wgmma-128x128-cluster2,50", "t");
  const auto chosen = [&](int64_t tokens) { return plan_name(table.choose({7168, 256, 2, true, tokens}, hopper)); };
  CHECK(chosen(8192) == "wgmma-128x128-cluster2");
  CHECK(chosen(7500) == "wgmma-128x128-cluster2");
  CHECK(chosen(4000) != "wgmma-128x128-cluster2");
}

TEST_CASE("a table's row covers the batch sizes just below it", "[plans]") {
  const TuningTable table(
      "\xEF\xBB\xBF" + heading + "90,2880,128,2,route,64,mma-2x1,9.50\r\n\n90,2880,128,2,route,4,mma-4x4,1.00", "t");
  REQUIRE(table.error().empty());
  const auto chosen = [&](int64_t tokens, const PlanDevice& device = hopper, bool routes = true) {
    return plan_name(table.choose({2880, 128, 2, routes, tokens}, device));
  };
  CHECK(chosen(3) == "mma-4x4");
  CHECK(chosen(33) == "mma-2x1");
  CHECK(chosen(64) == "mma-2x1");
  for (const std::string& untuned : {chosen(8), chosen(65), chosen(64, ampere), chosen(64, hopper, false)})
    CHECK(untuned != "mma-2x1");
  CHECK(table.choose({2880, 128, 2, true, 64}, hopper, PlanKernel::fused).kernel == PlanKernel::fused);
  CHECK(TuningTable(table.text(), "again").text() == table.text());
}

TEST_CASE("tuning a router again replaces its rows and no others", "[plans]") {
  TuningTable table(
      heading + "90,8,8,2,route,1,mma-2x1,1.00\n90,8,8,2,route,2,mma-2x1,1.00\n90,16,8,2,route,1,mma-2x1,1.00\n", "t");
  table.replace({{90, {8, 8, 2, true, 4}, *find_plan("fused-16x8"), 2}});
  CHECK(table.text() == heading + "90,8,8,2,route,4,fused-16x8,2.00\n90,16,8,2,route,1,mma-2x1,1.00\n");
}

TEST_CASE("a damaged table names its line", "[plans]") {
  for (const char* row : {"90,8,8,2,route,1,mma-3x3,1", "90,8,8,2,gate,1,mma-2x1,1", "90,8,8,2,route,-1,mma-2x1,1",
                          "90,8,8", "90,8,8,2,route,1,mma-2x1,fast", "90,99999999999,8,2,route,1,mma-2x1,1"}) {
    CHECK_THAT(TuningTable(heading + row, "mine.csv").error(), ContainsSubstring("line 2 of mine.csv"));
  }
  CHECK_THAT(TuningTable("", "mine.csv").error(), ContainsSubstring("mine.csv has no line 'architecture,"));
  for (const char* path : {"/no/such/file", "/", "/dev/zero"})
    CHECK_THAT(TuningTable::from_file(path).error(), ContainsSubstring("cannot be read"));
}

TEST_CASE("a table of format version 1 opens whole", "[plans]") {
  const TuningTable table = TuningTable::from_file(ROUTERLAB_SOURCE_DIR "/tests/data/tuning_v1.csv");
  CHECK(table.error().empty());
  CHECK(table.rows().size() == 3);
  CHECK(plan_name(table.choose({7168, 256, 2, true, 2048}, hopper)) == "wgmma-128x64-relay-cluster2");
}

TEST_CASE("the shipped table reads, and its plans fit an H100", "[plans]") {
  REQUIRE(active_tuning_table().error().empty());
  REQUIRE_FALSE(active_tuning_table().rows().empty());
  for (const TuningRow& row : active_tuning_table().rows()) CHECK(plan_fits(row.plan, row.which, hopper));
}

TEST_CASE("the shipped table has routes for every preset with 16-bit hidden states", "[plans]") {
  for (const Preset& preset : presets()) {
    for (const int64_t tokens : {1, 2048, 8192}) {
      INFO(preset.name << " at M = " << tokens);
      const auto rows =
          std::ranges::count(active_tuning_table().rows(), plan_case(preset.spec, tokens, true), &TuningRow::which);
      CHECK(rows == (preset.spec.input_dtype == DType::fp32 ? 0 : 1));
    }
  }
}

}  // namespace
}  // namespace routerlab::kernels
