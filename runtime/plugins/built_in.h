// What the built-in tiers of every stage share.
#pragma once

#include "runtime/worker/tier.h"

namespace routerlab {

// "key=value&other=2". A factory takes the keys that it knows, and any left over are an error.
class TierParameters {
 public:
  TierParameters(std::string tier, const std::string& text);
  std::optional<std::string> take_text(const std::string& key);
  std::optional<int> take_integer(const std::string& key);
  void require_all_taken() const;

 private:
  std::string tier_;
  std::map<std::string, std::string> values_;
  std::vector<std::string> known_;
};

// Stands in for a tier that this machine cannot run.
std::unique_ptr<Tier> make_unavailable(Device device, std::string reason,
                                       std::optional<std::string> step = std::nullopt);

struct BuiltIn {
  const char* name;
  const char* step;
  Device device;
  std::unique_ptr<Tier> (*make)(TierParameters&);
};

// Wraps the factory of a GPU tier, which a build without CUDA lacks.
#ifdef ROUTERLAB_HAS_CUDA
#define WITH_CUDA(factory) factory
#else
#define WITH_CUDA(factory) nullptr
#endif

std::unique_ptr<Tier> make_built_in(std::span<const BuiltIn> tiers, const TierChoice& choice);

}  // namespace routerlab
