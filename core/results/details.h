// What only a stage understands: a JSON object that the engine carries. In a file, its keys stand beside the engine's.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace routerlab {

using Json = nlohmann::json;

class Details {
 public:
  using Entry = std::pair<std::string, std::variant<bool, int64_t, double, std::string>>;

  Details() = default;
  Details(std::initializer_list<Entry> entries);
  // core/results/json.h has `pack` and `unpack`, for a stage's own types.
  static Details of(Json object);

  const Json& json() const;
  // Those that are numbers, truth values or text.
  std::vector<Entry> entries() const;
  // A path is such as "routing/faults". A truth value is 0 or 1.
  std::optional<double> number(const std::string& path) const;
  std::string text(const std::string& path) const;

  // Where both have a key, that of `more` is kept.
  Details with(const Details& more) const;
  // Likewise, unless it is null or a smaller number.
  Details with_largest(const Details& more) const;

  Details only(const std::vector<std::string>& keys) const;

  bool operator==(const Details& other) const;

 private:
  std::shared_ptr<const Json> object_;
};

}  // namespace routerlab
