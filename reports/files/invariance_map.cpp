#include "reports/files/invariance_map.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "core/support/names.h"
#include "core/support/text.h"
#include "reports/pages/fixture_report.h"
#include "reports/pages/kernel_table.h"
#include "reports/pages/sections.h"
#include "reports/print/svg.h"

namespace routerlab {
namespace {

// How far a batch size's outputs are from those of the largest.
struct Shade {
  const char* colour;
  const char* meaning;
};
constexpr std::array<Shade, 4> shades = {{{"#8fd0b5", "the same bits as the largest M"},
                                          {"#f5dc8c", "other bits"},
                                          {"#f0a35e", "experts in another order"},
                                          {"#d9695f", "other experts"}}};

size_t shade_of(const Difference& difference) {
  return difference.rerouted > 0 ? 3 : difference.reordered > 0 ? 2 : difference.identical() ? 0 : 1;
}

struct Patch {
  int64_t size;
  size_t shade;
  size_t bit_class;  // from 1; 0 where classes are not known
};

std::vector<Patch> patches_of(const TierResult& tier) {
  std::vector<Patch> patches;
  if (tier.invariance) {
    for (size_t index = 0; index < tier.invariance->classes.size(); ++index) {
      const BitClass& bits = tier.invariance->classes[index];
      const size_t shade = index == 0 ? 0 : std::max<size_t>(1, shade_of(bits.from_first_class));
      for (const int64_t size : bits.batch_sizes) patches.push_back({size, shade, index + 1});
    }
  } else if (tier.batch_invariant) {
    for (const CaseResult& result : tier.cases) {
      if (result.from_main_case.tokens > 0) patches.push_back({result.batch_size, shade_of(result.from_main_case), 0});
    }
  }
  std::erase_if(patches, [](const Patch& patch) { return patch.size < 1; });
  std::ranges::sort(patches, {}, &Patch::size);
  return patches;
}

// Names that start with one word, as a library's tiles do, become one: the words that all share, round a "*".
std::string merged_name(const std::vector<std::string>& names) {
  if (names.size() == 1) return names.front();
  const std::vector<std::string> words = split(names.front(), '_');
  auto opening = words.end();
  auto closing = words.rend();
  for (const std::string& name : names) {
    const std::vector<std::string> other = split(name, '_');
    opening = std::mismatch(words.begin(), opening, other.begin(), other.end()).first;
    closing = std::mismatch(words.rbegin(), closing, other.rbegin(), other.rend()).first;
  }
  std::vector<std::string> shared(words.begin(), opening);
  shared.emplace_back("*");
  shared.insert(shared.end(), std::max(opening, closing.base()), words.end());
  return join(shared, "_");
}

// The kernels of a class, without their template arguments. Those that set it apart from the others come first.
std::vector<std::string> kernel_lines(const InvarianceAudit& audit, size_t index) {
  std::vector<std::string> kernels = audit.classes[index].kernels;
  if (kernels.empty()) return {fmt::format("class {}", index + 1)};
  std::ranges::stable_partition(kernels, [&](const std::string& kernel) {
    return std::ranges::any_of(audit.classes,
                               [&](const BitClass& other) { return std::ranges::count(other.kernels, kernel) == 0; });
  });
  std::vector<std::string> first_words;
  std::map<std::string, std::vector<std::string>> families;
  for (const std::string& kernel : kernels) {
    const std::string name = short_kernel_name(kernel.substr(0, kernel.find('<')), 200);
    const std::string bare = name.substr(name.rfind(':') + 1), first_word = bare.substr(0, bare.find('_'));
    add_once(first_words, first_word);
    add_once(families[first_word], bare);
  }
  std::vector<std::string> lines;
  for (const std::string& word : first_words) lines.push_back(merged_name(families[word]));
  return lines;
}

// As many lines as fit in a patch, centred.
void write_in_patch(Svg& svg, Point corner, Point size, std::vector<std::string> lines) {
  constexpr int font = 10;
  constexpr double pitch = 12;
  const auto characters = static_cast<size_t>(std::max(0.0, size.x - 2) / (character_width * font));
  if (characters < 7) return;
  const auto most = static_cast<size_t>(size.y / pitch);
  if (lines.size() > most) {
    lines[most - 1] = fmt::format("and {} more", lines.size() - most + 1);
    lines.resize(most);
  }
  double y = corner.y + (size.y - pitch * static_cast<double>(lines.size())) / 2 + font;
  for (const std::string& line : lines) {
    svg.text({corner.x + size.x / 2, y}, line, {.anchor = "middle", .size = font, .most_characters = characters});
    y += pitch;
  }
}

std::string invariance_label(const TierResult& tier) {
  const std::string failed = tier.verdict == Verdict::pass ? "" : ", " + name_of(tier.verdict);
  if (tier.batch_invariant.value_or(false)) return "invariant" + failed;
  const size_t classes = tier.invariance ? tier.invariance->classes.size() : 0;
  return (classes > 1 ? fmt::format("{} classes", classes) : "varies") + failed;
}

}  // namespace

std::string invariance_map(const VerifyRun& run, const Environment& environment, const std::string& name) {
  constexpr double left = 150, right = 890, top = 70, pitch = 56, height = pitch - 5;
  std::vector<std::pair<const TierResult*, std::vector<Patch>>> rows;
  int64_t largest = 1;
  for (const TierResult& tier : run.tiers) {
    std::vector<Patch> patches = patches_of(tier);
    if (patches.size() < 2) continue;
    largest = std::max(largest, patches.back().size);
    rows.emplace_back(&tier, std::move(patches));
  }
  if (rows.empty()) return {};
  const double bottom = top + pitch * static_cast<double>(rows.size());
  Svg svg(1000, static_cast<int>(bottom) + 84, name + ": does a token's result depend on the batch?",
          fmt::format("{}; {}. The batch sizes of a patch give the same bits",
                      environment.gpu.empty() ? environment.cpu : environment.gpu,
                      shape_text(run.fixture.spec, run.stage)));
  const auto x_of = [&](double size) {
    return std::lerp(left, right, (std::log2(size) + 0.5) / (std::log2(static_cast<double>(largest)) + 1));
  };
  double y = top;
  for (const auto& [tier, patches] : rows) {
    svg.text({left - 10, y + height / 2 + 4}, tier->name, {.anchor = "end", .most_characters = 20});
    svg.text({right + 10, y + height / 2 + 4}, invariance_label(*tier));
    // A size stands for those up to half way to the next that ran.
    const auto edge_before = [&, &sizes = patches](size_t index) {
      if (index == 0) return x_of(static_cast<double>(sizes.front().size) / 1.2);
      if (index == sizes.size()) return x_of(static_cast<double>(sizes.back().size) * 1.2);
      return x_of(std::sqrt(static_cast<double>(sizes[index - 1].size) * static_cast<double>(sizes[index].size)));
    };
    for (const auto& same :
         group_neighbours(patches, [](const Patch& patch) { return std::pair(patch.shade, patch.bit_class); })) {
      const auto first = static_cast<size_t>(same.front() - patches.data());
      const double from = edge_before(first), width = edge_before(first + same.size()) - from;
      const Point size{std::max(0.6, width - 1), height};
      svg.rectangle({from, y}, size, shades.at(same.front()->shade).colour);
      if (tier->invariance)
        write_in_patch(svg, {from, y}, size, kernel_lines(*tier->invariance, same.front()->bit_class - 1));
    }
    y += pitch;
  }
  for (int64_t size = 1; size <= largest; size *= largest > 16384 ? 4 : 2) {
    const double x = x_of(static_cast<double>(size));
    svg.line({{x, bottom - 2}, {x, bottom + 3}}, "#59636e");
    svg.text({x, bottom + 16}, std::to_string(size), {"middle", 11});
  }
  svg.text({(left + right) / 2, bottom + 36}, "tokens in the batch, M", {"middle"});
  double x = left;
  for (const Shade& shade : std::span(shades).first(stage_of(run.stage).chooses_experts ? shades.size() : 2)) {
    svg.rectangle({x, bottom + 53}, {14, 14}, shade.colour);
    svg.text({x + 20, bottom + 64}, shade.meaning);
    x += 46 + 6.2 * static_cast<double>(std::string_view(shade.meaning).size());
  }
  return svg.finish();
}

}  // namespace routerlab
