// The norm against the CPU's, bit for bit. The CPU takes a token at a time, so this shows batch invariance too.
#include "kernels/norm/norm.h"
#include "tests/gpu/late_producer.h"
#include "tests/gpu/norm_cases.h"
#include "tests/gpu/streams.h"

namespace routerlab::testing {
namespace {

// The same tokens in dense rows, in aligned rows with gaps, and with one of the three out of alignment.
void require_cpu_bits(const NormShape& shape, Random& random) {
  INFO(fmt::format("{} x {} in {}, gain in {}, residual: {}", shape.tokens, shape.hidden, name_of(shape.type),
                   name_of(shape.gain_type), shape.adds));
  const NormCase given = random_case(shape, random);
  const NormCase wanted = given.after_cpu();
  const Layout odd = pick<Layout>(random, {{0, 1}, {3, 0}, {5, 3}, {4, 2}});
  const auto unaligned = pick<NormLayouts>(random, {{.x = odd}, {.residual = odd}, {.gain = {0, 1}}});
  int index = 0;
  for (const NormLayouts& layouts : {NormLayouts{}, NormLayouts{{8, 0}, {24, 8}, {0, 8}}, unaligned}) {
    INFO("layout " << index++);
    const DeviceNorm on_gpu(given, layouts);
    CUDA_OK(kernels::norm(on_gpu.problem, {.pdl = random.below(2) == 0}));
    on_gpu.require_equal(wanted);
  }
}

TEST_CASE("the norm gives the CPU's bits at the edges of pieces, spans and blocks", "[norm]") {
  Random random(1);
  for (const int64_t hidden :
       {1, 4, 7, 8, 9, 128, 255, 256, 264, 520, 2880, 4100, 7168, 8192, 8200, 16384, 16392, 65535, 65536}) {
    for (const DType type : float_types)
      require_cpu_bits({type, float_types[random.below(3)], 9, hidden, random.below(4) != 0}, random);
  }
}

TEST_CASE("the norm gives the CPU's bits at any batch size", "[norm]") {
  Random random(2);
  for (int trial = 0; trial < 40; ++trial) {
    const int64_t tokens = pick(random, {0, 1, 2, 17, 133, 600});
    const int64_t hidden = (1 + random.below(tokens > 100 ? 128 : 1024)) * pick(random, {8, 8, 4, 1});
    require_cpu_bits({float_types[trial % 3], float_types[random.below(3)], tokens, hidden, trial % 4 != 0}, random);
  }
}

TEST_CASE("the norm gives the CPU's bits in a batch that outgrows the L2", "[norm]") {
  Random random(7);
  for (const DType type : float_types) require_cpu_bits({type, type, 1900, 2880, type != DType::fp16}, random);
}

TEST_CASE("the norm takes the largest batch", "[norm]") {
  Random random(3);
  require_cpu_bits({DType::bf16, DType::bf16, max_batch_size, 8}, random);
}

TEST_CASE("the norm stays within its buffers, in every pair of types", "[norm][small]") {
  Random random(4);
  for (const DType type : float_types) {
    for (const DType gain_type : float_types) {
      for (const bool adds : {true, false}) require_cpu_bits({type, gain_type, 8, 776, adds}, random);
    }
    require_cpu_bits({type, type, 3, 1027}, random);
  }
}

TEST_CASE("the norm reaches rows beyond 2^31 elements", "[norm]") {
  constexpr int64_t tokens = 3;
  constexpr int64_t hidden = 1024;
  Random random(5);
  const NormCase given = random_case({DType::bf16, DType::bf16, tokens, hidden}, random);
  const NormCase wanted = given.after_cpu();
  const DeviceMatrix gain(given.gain);
  for (const int64_t stride : {(1 << 30) + 8, (1 << 30) + 1}) {
    INFO("stride " << stride);
    // Each row of the residual follows its row of x, so that 4 GiB hold both.
    void* memory = nullptr;
    CUDA_OK(cudaMalloc(&memory, ((tokens - 1) * stride + 2 * hidden) * sizeof(uint16_t)));
    const Owned<void> owner(memory, cudaFree);
    const View x{memory, DType::bf16, tokens, hidden, stride};
    const View residual{x.row<uint16_t>(0) + hidden, DType::bf16, tokens, hidden, stride};
    const auto copy = [](const View& to, const View& from) {
      for (int64_t row = 0; row < to.rows; ++row)
        CUDA_OK(cudaMemcpy(to.row(row), from.row(row), to.row_bytes(), cudaMemcpyDefault));
    };
    copy(x, given.x.view());
    copy(residual, given.residual.view());
    CUDA_OK(kernels::norm(given.on(x, residual, gain.view()), {}));
    NormCase got = given;  // NOLINT(performance-unnecessary-copy-initialization): its views write to it
    copy(got.x.view(), x);
    copy(got.residual.view(), residual);
    CHECK(differences(got.x, wanted.x) == "");
    CHECK(differences(got.residual, wanted.residual) == "");
  }
}

TEST_CASE("the norm waits for the kernel ahead, in a graph too", "[norm]") {
  Random random(6);
  const auto stream = new_stream();
  for (const int64_t hidden : {2880, 1001}) {
    const NormCase given = random_case({DType::bf16, DType::bf16, 3, hidden}, random);
    for (const bool late_x : {true, false}) {
      INFO("H = " << hidden << ", late: " << (late_x ? "x" : "residual"));
      const DeviceNorm on_gpu(given);
      const DeviceMatrix source(late_x ? given.x : given.residual);
      const DeviceMatrix& late = late_x ? on_gpu.x : on_gpu.residual;
      late.refill();
      const auto graph = captured(stream.get(), [&] {
        CUDA_OK(copy_late(source.view(), late.view(), stream.get()));
        CUDA_OK(kernels::norm(on_gpu.problem, {stream.get()}));
        CUDA_OK(kernels::norm(on_gpu.problem, {stream.get()}));  // on the first one's results
      });
      CUDA_OK(cudaGraphLaunch(graph.get(), stream.get()));
      on_gpu.require_equal(given.after_cpu().after_cpu());
    }
  }
}

TEST_CASE("the norm refuses shapes and types that do not fit together", "[norm]") {
  Random random(7);
  const NormCase given = random_case({DType::bf16, DType::fp32, 2, 16}, random);
  const DeviceNorm on_gpu(given);
  const auto refuses = [&](auto spoil) {
    NormProblem problem = on_gpu.problem;
    spoil(problem);
    return kernels::norm(problem, {}) == cudaErrorInvalidValue;
  };
  CHECK(refuses([](NormProblem& p) { p.residual.dtype = DType::fp16; }));
  CHECK(refuses([](NormProblem& p) { p.residual.rows = 1; }));
  CHECK(refuses([](NormProblem& p) { p.gain.columns = 8; }));
  CHECK(refuses([](NormProblem& p) { p.gain.data = nullptr; }));
  CHECK(refuses([](NormProblem& p) { p.x.dtype = p.residual.dtype = DType::int32; }));
  CHECK(refuses([](NormProblem& p) { p.x.columns = p.residual.columns = p.gain.columns = max_hidden + 1; }));
  on_gpu.require_equal(given);
}

}  // namespace
}  // namespace routerlab::testing
