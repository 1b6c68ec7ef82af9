#include "reports/pages/kernel_table.h"

#include <fmt/core.h>

#include <cctype>

#include "core/support/text.h"
#include "reports/pages/sections.h"
#include "reports/print/printable.h"

namespace routerlab {
namespace {

constexpr size_t terminal_name_width = 60;
constexpr size_t markdown_name_width = 160;

std::string without_signature(std::string_view demangled) {
  std::string name(demangled.starts_with("void ") ? demangled.substr(5) : demangled);
  constexpr std::string_view anonymous = "(anonymous namespace)::";
  for (size_t at = name.find(anonymous); at != std::string::npos; at = name.find(anonymous, at)) {
    name.erase(at, anonymous.size());
  }
  if (!name.ends_with(')')) return name;
  int depth = 0;
  for (size_t at = name.size() - 1; at > 0; --at) {
    depth += name[at] == ')' ? 1 : name[at] == '(' ? -1 : 0;
    // After a space, as in "Memset (Device)", the brackets hold no parameters.
    if (depth == 0) return name[at - 1] == ' ' ? name : name.substr(0, at);
  }
  return name;
}

std::string without_namespaces(std::string_view name) {
  const auto in_identifier = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  std::string rest;
  for (size_t at = 0; at < name.size(); ++at) {
    if (name.substr(at).starts_with("::") && !rest.empty() && in_identifier(rest.back())) {
      while (!rest.empty() && in_identifier(rest.back())) rest.pop_back();
      ++at;
    } else {
      rest += name[at];
    }
  }
  return rest;
}

std::string names_text(const std::vector<KernelLaunch>& kernels, size_t width) {
  std::vector<std::string> lines;
  for (const auto& repeats : group_neighbours(kernels, [](const KernelLaunch& kernel) { return kernel.name; })) {
    const std::string name = short_kernel_name(repeats.front()->name, width);
    lines.push_back(repeats.size() == 1 ? name : fmt::format("{} ({} times)", name, repeats.size()));
  }
  return lines.empty() ? "none" : join(lines, "\n");
}

std::vector<std::string> names_of(const KernelsAt& call) {
  std::vector<std::string> names;
  names.reserve(call.kernels.size());
  for (const KernelLaunch& kernel : call.kernels) names.push_back(kernel.name);
  return names;
}

}  // namespace

std::string short_kernel_name(std::string_view demangled, size_t width) {
  std::string name = without_signature(demangled);
  if (display_width(name) > width) name = without_namespaces(name);
  if (display_width(name) > width) name = std::string(fitting_start(name, width - 3)) + "...";
  return name;
}

Table empty_kernel_table() { return {{{"tier"}, {"M"}, {"kernels, in order", Content::prose}}}; }

void add_kernel_rows(Table& table, const std::string& tier, const std::vector<KernelsAt>& calls) {
  const std::vector<KernelsAt> rising = by_batch_size(calls);
  for (const auto& group : group_neighbours(rising, names_of)) {
    const auto& kernels = group.front()->kernels;
    table.rows.push_back(
        {{tier},
         {batch_sizes_text(group)},
         {names_text(kernels, markdown_name_width), Tone::plain, names_text(kernels, terminal_name_width)}});
  }
}

}  // namespace routerlab
