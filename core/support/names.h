// The spelling of every enum that users see. An enum joins by defining enum_names, in the order of its values.
#pragma once

#include <array>
#include <string_view>

#include "core/model/router_spec.h"
#include "core/support/error.h"
#include "core/support/text.h"

namespace routerlab {

constexpr auto enum_names(DType /*tag*/) { return std::array{"bf16", "fp16", "fp32", "int32", "int64", "uint8"}; }
constexpr auto enum_names(Scoring /*tag*/) { return std::array{"softmax", "sigmoid", "sqrtsoftplus"}; }
constexpr auto enum_names(GroupScore /*tag*/) { return std::array{"top2sum", "max"}; }

template <class Enum>
concept NamedEnum = std::is_enum_v<Enum> && requires(Enum value) {
  enum_names(value);
};

template <NamedEnum Enum>
std::string name_of(Enum value) {
  return enum_names(value).at(static_cast<size_t>(value));
}

// In any letter case. `what` names the setting in the error.
template <NamedEnum Enum>
Enum parse_name(std::string_view text, std::string_view what) {
  const auto names = enum_names(Enum{});
  for (size_t i = 0; i < names.size(); ++i) {
    if (lower_case(trimmed(text)) == names[i]) return static_cast<Enum>(i);
  }
  throw bad_input("{} cannot be '{}': use one of {}", what, text, join({names.begin(), names.end()}, ", "));
}

// Takes torch's spellings too.
inline DType parse_float_dtype(std::string_view text, std::string_view what) {
  std::string name = lower_case(trimmed(text));
  if (name.starts_with("torch.")) name = name.substr(6);
  if (name == "bf16" || name == "bfloat16") return DType::bf16;
  if (name == "fp16" || name == "float16") return DType::fp16;
  if (name == "fp32" || name == "float32") return DType::fp32;
  throw bad_input("{} cannot be '{}': use bf16, fp16 or fp32", what, text);
}

}  // namespace routerlab
