#include "library/gpu/lanes.h"

#include <algorithm>
#include <bit>
#include <list>
#include <map>

#include "kernels/common/driver.h"
#include "library/gpu/cuda_check.h"

namespace routerlab::library {

struct Block {
  void* data = nullptr;
  size_t bytes = 0;
};

struct Lane {
  Block mailbox, scratch;
  std::optional<CapturePoint> end;  // of its last call, in a graph. Without one, no later call can join it
};

// A stream or a graph.
struct LaneOwner {
  LaneOwner(bool graph, unsigned long long in_context, unsigned long long own_id)
      : is_graph(graph), context(in_context), id(own_id) {}

  const bool is_graph;
  const unsigned long long context, id;
  std::mutex turn;
  std::list<Lane> lanes;
  std::vector<Block> blocks;  // outgrown ones too, which queued or captured calls still use
};

namespace {

// CUDA tells when a graph is gone, but not when a stream is. So streams keep their memory, and it has a limit.
constexpr size_t most_streams = 1024;
constexpr size_t most_stream_bytes = size_t{256} << 20;

// Its mutex is never held across a CUDA call, because CUDA's own thread takes it.
struct Registry {
  std::mutex mutex;
  std::map<std::pair<unsigned long long, unsigned long long>, std::shared_ptr<LaneOwner>> streams, graphs;
  std::multimap<std::pair<unsigned long long, size_t>, void*> spare;  // by context and size
  size_t stream_bytes = 0;
};

// Never destroyed: a graph may outlive static objects.
Registry& registry() {
  static auto* const only = new Registry;
  return *only;
}

// CUDA calls this once the graph, its copies and its executables are destroyed, and their last launch has ended.
// cudaFree is not allowed here, and elsewhere it would wait for the whole GPU. So later lanes take the blocks over.
void CUDART_CB retire_graph(void* retired) {
  const auto& graph = *static_cast<LaneOwner*>(retired);
  const std::lock_guard lock(registry().mutex);
  for (const Block& block : graph.blocks) registry().spare.emplace(std::pair(graph.context, block.bytes), block.data);
  registry().graphs.erase({graph.context, graph.id});
}

// Null for a stream beyond the limit.
std::shared_ptr<LaneOwner> find_owner(bool is_graph, unsigned long long id, bool& is_new) {
  const std::pair key(current_context(), id);
  const std::lock_guard lock(registry().mutex);
  auto& owners = is_graph ? registry().graphs : registry().streams;
  is_new = !owners.contains(key);
  if (!is_new) return owners[key];
  if (!is_graph && owners.size() == most_streams) return nullptr;
  return owners[key] = std::make_shared<LaneOwner>(is_graph, key.first, id);
}

std::shared_ptr<LaneOwner> graph_owner(const CapturePoint& point) {
  bool is_new = false;
  std::shared_ptr<LaneOwner> owner = find_owner(true, point.capture_id, is_new);
  if (is_new) {
    cudaUserObject_t object = nullptr;
    check(cudaUserObjectCreate(&object, owner.get(), retire_graph, 1, cudaUserObjectNoDestructorSync),
          "tying memory to the graph");
    check(cudaGraphRetainUserObject(point.graph, object, 1, cudaGraphUserObjectMove), "tying memory to the graph");
  }
  return owner;
}

// By its id, since a new stream can get the handle of a destroyed one whose work still runs.
std::shared_ptr<LaneOwner> stream_owner(cudaStream_t stream) {
  unsigned long long id = 0;
  check(cudaStreamGetId(stream, &id), "looking at the stream");
  bool is_new = false;
  return find_owner(false, id, is_new);
}

// Null if the GPU has no room, or streams have had their share.
void* take_block(const LaneOwner& owner, size_t bytes) {
  Registry& all = registry();
  std::unique_lock lock(all.mutex);
  if (!owner.is_graph && all.stream_bytes + bytes > most_stream_bytes) return nullptr;
  void* data = nullptr;
  if (const auto spare = all.spare.extract({owner.context, bytes})) {
    data = spare.mapped();
  } else {
    lock.unlock();
    if (!succeeded(cudaMalloc(&data, bytes))) return nullptr;
    lock.lock();
  }
  if (!owner.is_graph) all.stream_bytes += bytes;
  return data;
}

// On a stream of its own, since the caller's may be capturing, and would then clear the block at every replay.
bool clear(const Block& block) {
  cudaStream_t stream = nullptr;
  if (!succeeded(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking))) return false;
  const bool cleared =
      succeeded(cudaMemsetAsync(block.data, 0, block.bytes, stream)) && succeeded(cudaStreamSynchronize(stream));
  cudaStreamDestroy(stream);
  return cleared;
}

// Powers of two bound what outgrown blocks waste, and let one graph's blocks fit the next.
void* grown(Block& block, size_t bytes, LaneOwner& owner) {
  if (block.bytes >= bytes) return block.data;
  const RelaxedCapture relaxed;
  const Block larger{take_block(owner, std::bit_ceil(bytes)), std::bit_ceil(bytes)};
  if (larger.data == nullptr) return nullptr;
  owner.blocks.push_back(larger);
  if (!clear(larger)) return nullptr;
  block = larger;
  return block.data;
}

}  // namespace

unsigned long long current_context() {
  static const auto get_id = kernels::driver_function<PFN_cuCtxGetId_v12000>("cuCtxGetId");
  unsigned long long id = 0;
  if (get_id == nullptr || get_id(nullptr, &id) != CUDA_SUCCESS)
    check(cudaErrorDeviceUninitialized, "finding the current context");
  return id;
}

LaneTurn::LaneTurn(cudaStream_t stream) : stream_(stream) {
  const std::optional<CapturePoint> point = capture_point(stream);
  owner_ = point ? graph_owner(*point) : stream_owner(stream);
  if (!owner_) return;
  lock_ = std::unique_lock(owner_->turn);
  const auto joined = std::ranges::find_if(
      owner_->lanes, [&](const Lane& lane) { return !point || (lane.end && point->follows(*lane.end)); });
  lane_ = joined != owner_->lanes.end() ? &*joined : &owner_->lanes.emplace_front();
}

LaneTurn::~LaneTurn() {
  if (lane_ == nullptr || !owner_->is_graph) return;
  try {
    lane_->end = capture_point(stream_);
  } catch (const std::exception&) {
    lane_->end.reset();
  }
}

void* LaneTurn::mailbox(size_t bytes) { return lane_ != nullptr ? grown(lane_->mailbox, bytes, *owner_) : nullptr; }
void* LaneTurn::scratch(size_t bytes) { return lane_ != nullptr ? grown(lane_->scratch, bytes, *owner_) : nullptr; }

}  // namespace routerlab::library
