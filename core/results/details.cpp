#include "core/results/details.h"

#include <nlohmann/json.hpp>

namespace routerlab {
namespace {

// Null if there is none.
const Json* member_at(const Json& object, const std::string& path) {
  const size_t slash = path.find('/');
  const auto found = object.find(path.substr(0, slash));
  if (found == object.end()) return nullptr;
  return slash == std::string::npos ? &*found : member_at(*found, path.substr(slash + 1));
}

}  // namespace

Details::Details(std::initializer_list<Entry> entries) {
  Json object = Json::object();
  for (const Entry& entry : entries) std::visit([&](const auto& value) { object[entry.first] = value; }, entry.second);
  *this = of(std::move(object));
}

Details Details::of(Json object) {
  Details details;
  if (object.is_object()) details.object_ = std::make_shared<const Json>(std::move(object));
  return details;
}

const Json& Details::json() const {
  static const Json empty = Json::object();
  return object_ ? *object_ : empty;
}

std::vector<Details::Entry> Details::entries() const {
  std::vector<Entry> all;
  for (const auto& [key, value] : json().items()) {
    if (value.is_boolean()) all.emplace_back(key, value.get<bool>());
    if (value.is_number_integer()) all.emplace_back(key, value.get<int64_t>());
    if (value.is_number_float()) all.emplace_back(key, value.get<double>());
    if (value.is_string()) all.emplace_back(key, value.get<std::string>());
  }
  return all;
}

std::optional<double> Details::number(const std::string& path) const {
  const Json* value = member_at(json(), path);
  if (value != nullptr && value->is_boolean()) return value->get<bool>() ? 1 : 0;
  return value != nullptr && value->is_number() ? std::optional(value->get<double>()) : std::nullopt;
}

std::string Details::text(const std::string& path) const {
  const Json* value = member_at(json(), path);
  return value != nullptr && value->is_string() ? value->get<std::string>() : "";
}

Details Details::with(const Details& more) const {
  Json both = json();
  both.update(more.json());
  return of(std::move(both));
}

Details Details::with_largest(const Details& more) const {
  Json both = json();
  for (const auto& [key, value] : more.json().items()) {
    Json& ours = both[key];
    if (!value.is_null() && !(ours.is_number() && value.is_number() && value < ours)) ours = value;
  }
  return of(std::move(both));
}

Details Details::only(const std::vector<std::string>& keys) const {
  Json some = Json::object();
  for (const std::string& key : keys) some[key] = json().at(key);
  return of(std::move(some));
}

bool Details::operator==(const Details& other) const { return json() == other.json(); }

}  // namespace routerlab
