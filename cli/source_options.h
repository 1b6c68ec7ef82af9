// The flags that say which fixture to use, or which synthetic shapes.
#pragma once

#include <functional>

#include "fixtures/fixture.h"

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
  const std::string& fixture_path() const { return fixture_; }
  std::optional<int64_t> tokens() const { return tokens_ > 0 ? std::optional(tokens_) : std::nullopt; }

  // One for each shape. Bad flags are found at once, and a fixture is made only when its turn comes.
  std::vector<std::function<Fixture()>> fixtures(int64_t synthetic_tokens) const;

 private:
  std::string fixture_, model_, hidden_, experts_, top_k_;
  int64_t tokens_ = 0;
  uint64_t seed_ = 0;
};

}  // namespace routerlab::cli
