// The flags that say which fixture to use, or which synthetic shapes.
#pragma once

#include <functional>

#include "core/model/presets.h"
#include "fixtures/fixture_source.h"

namespace CLI {
class App;
}

namespace routerlab::cli {

class SourceOptions {
 public:
  // Without --fixture, for a command that only synthesises.
  void add_shape_flags(CLI::App& app);
  void add_flags(CLI::App& app);

  bool has_shape() const { return !(model_ + hidden_ + experts_ + top_k_).empty(); }
  // With folders expanded.
  std::vector<std::string> fixture_paths() const;
  std::optional<int64_t> tokens() const { return tokens_ > 0 ? std::optional(tokens_) : std::nullopt; }

  uint64_t seed() const { return seed_; }

  // One for each file, by model and layer, or for each shape. Bad flags and bad files are found at once.
  std::vector<FixtureSource> sources(int64_t synthetic_tokens) const;
  // Of any shape, with the --tokens and --seed that were given.
  FixtureSource synthetic(const Preset& shape, int64_t usual_tokens) const;

 private:
  std::vector<Preset> shapes() const;

  std::vector<std::string> fixtures_;
  std::string model_, hidden_, experts_, top_k_;
  int64_t tokens_ = 0;
  uint64_t seed_ = 0;
};

}  // namespace routerlab::cli
