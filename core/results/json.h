// JSON for the types that both the result files and the worker's messages use. A missing key takes its default.
#pragma once

#include <nlohmann/json.hpp>

#include "core/model/outputs.h"
#include "core/results/results.h"
#include "core/support/names.h"

namespace nlohmann {

template <class T>
struct adl_serializer<std::optional<T>> {
  static void to_json(json& out, const std::optional<T>& value) { out = value ? json(*value) : json(nullptr); }
  static void from_json(const json& in, std::optional<T>& value) {
    value = in.is_null() ? std::nullopt : std::optional(in.get<T>());
  }
};

template <routerlab::NamedEnum Enum>
struct adl_serializer<Enum> {
  static void to_json(json& out, Enum value) { out = routerlab::name_of(value); }
  static void from_json(const json& in, Enum& value) {
    value = routerlab::parse_name<Enum>(in.get<std::string>(), "a value");
  }
};

}  // namespace nlohmann

#define ROUTERLAB_JSON NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT

namespace routerlab {

inline void to_json(Json& out, const Details& details) { out = details.json(); }
inline void from_json(const Json& in, Details& details) { details = Details::of(in); }

template <class Value>
Details pack(const Value& value) {
  return Details::of(value);
}

template <class Value>
Value unpack(const Details& details) {
  return details.json().get<Value>();
}

// Names come from users and files, and need not be valid UTF-8.
inline std::string json_text(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// The further options are written only where they are in use.
void to_json(Json& out, const RouterSpec& spec);
void from_json(const Json& in, RouterSpec& spec);

ROUTERLAB_JSON(Declaration, logits_precision, scores_precision, weights_precision, rounds_before_bias, tanh_sigmoid,
               defers_scale, shared_slots, shared_weight, takes_padding, epsilon)
ROUTERLAB_JSON(FixtureSummary, name, origin, model, revision, layer, license, hash, tokens, spec)
ROUTERLAB_JSON(Finding, name, text)
ROUTERLAB_JSON(Environment, gpu, no_gpu_reason, compute_capability, multiprocessors, l2_bytes, cpu, threads, versions,
               libraries)
ROUTERLAB_JSON(KernelLaunch, name, grid, block, registers, shared_bytes)

}  // namespace routerlab
