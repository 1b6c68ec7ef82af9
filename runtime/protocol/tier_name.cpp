#include "runtime/protocol/tier_name.h"

#include <algorithm>
#include <filesystem>

#include "core/support/error.h"
#include "core/support/text.h"

namespace routerlab {
namespace {

constexpr std::string_view caller_prefix = "python:";

bool is_word(std::string_view text, std::string_view others) {
  return !text.empty() && std::all_of(text.begin(), text.end(), [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || others.find(c) != std::string_view::npos;
  });
}

// Those whose tiers may stand in its names.
std::vector<const StageInfo*> parts_of(const StageInfo& stage) {
  return stage.is_composite() ? stage.parts : stage.links;
}

std::optional<TierKind> kind_of(std::string_view target, const StageInfo* stage) {
  if (const RegisteredTier* tier = find_registered(target, stage)) return tier->kind;
  for (const StageInfo* part : stage != nullptr ? parts_of(*stage) : std::vector<const StageInfo*>()) {
    if (const RegisteredTier* tier = find_registered(target, part)) return tier->kind;
  }
  if (target.starts_with(caller_prefix) && is_word(target.substr(caller_prefix.size()), "_.")) return TierKind::python;
  const size_t python = target.rfind(".py:");
  if (python != std::string_view::npos && is_word(target.substr(python + 4), "_.")) return TierKind::python;
  const size_t versioned = target.rfind(".so.");
  if (target.ends_with(".so") || (versioned != std::string_view::npos && is_word(target.substr(versioned), "."))) {
    return TierKind::library;
  }
  return std::nullopt;
}

Error unknown_tier(std::string_view text, const StageInfo& stage) {
  if (text.ends_with(".py")) return bad_input("name the function in {0} too, as in {0}:{1}", text, stage.name);
  if (text.find('/') != std::string_view::npos && find_registered(text.substr(0, text.find('/'))) != nullptr) {
    return bad_input("in '{}', give each piece but the last its batch sizes, as in mma@1-16/cublas", text);
  }
  std::vector<std::string> names;
  for (const RegisteredTier& tier : stage.tiers) names.push_back(tier.name);
  for (const StageInfo* part : parts_of(stage)) names.push_back("those of --stage " + part->name);
  const bool is_usual = &stage == known_stages().front();
  return bad_input("there is no {}tier '{}'. Use FILE.so, FILE.py:FUNC, {}all, peers or one of: {}",
                   is_usual ? "" : stage.name + " ", text, is_usual ? "recorded:NAME, " : "", join(names, ", "));
}

class Parser {
 public:
  Parser(std::string_view text, const StageInfo* stage) : whole_(text), rest_(text), stage_(stage) {}

  TierName name() {
    TierName name;
    do {
      name.links.push_back(link());
    } while ((may_be_composite() || name.links.size() < 2) && skip('+'));
    name.first = name.links.front().choices;
    if (name.links.size() > 1) name.second = name.links[1].choices;
    if (!rest_.empty()) throw bad_input("cannot read '{}' in the tier '{}': see docs/tiers.md", rest_, whole_);
    return name;
  }

 private:
  bool may_be_composite() const { return stage_ == nullptr || !parts_of(*stage_).empty(); }

  TierLink link() {
    TierLink link;
    const std::string_view step = rest_.substr(0, rest_.find('='));
    if (may_be_composite() && step != rest_ && is_word(step, "")) {
      link.step = lower_case(step);
      rest_.remove_prefix(step.size() + 1);
    }
    const std::string_view start = rest_;
    link.choices = dispatch();
    link.text = start.substr(0, start.size() - rest_.size());
    return link;
  }

  bool skip(char wanted) {
    const bool found = rest_.starts_with(wanted);
    if (found) rest_.remove_prefix(1);
    return found;
  }

  std::string take_until(std::string_view stops) {
    std::string taken(rest_.substr(0, rest_.find_first_of(stops)));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  // A path may hold the characters of the syntax, so a target ends at the first of them that completes one.
  TierChoice target() {
    for (size_t end = 0; end <= rest_.size(); ++end) {
      end = std::min(rest_.find_first_of("?@+", end), rest_.size());
      if (const auto kind = kind_of(rest_.substr(0, end), stage_)) {
        const std::string text(rest_.substr(0, end));
        rest_.remove_prefix(end);
        return {*kind, find_registered(text) != nullptr ? lower_case(text) : text};
      }
    }
    throw unknown_tier(rest_.substr(0, rest_.find_first_of("?@+")), stage_ != nullptr ? *stage_ : stage_of(""));
  }

  void read_range(TierChoice& choice) {
    const std::string range = take_until("/+");
    const size_t dash = range.find('-');
    const auto first = parse_integer(range.substr(0, dash));
    const auto last = dash == std::string::npos  ? first
                      : dash + 1 == range.size() ? std::optional<int64_t>(max_batch_size)
                                                 : parse_integer(range.substr(dash + 1));
    if (!first || !last || *first > *last) {
      throw bad_input("'@{}' in the tier '{}' is not a range of batch sizes: write it as @1-16, @8 or @17-", range,
                      whole_);
    }
    choice.first = *first;
    choice.last = *last;
  }

  static void append(const TierChoice& choice, std::vector<TierChoice>& choices) {
    const RegisteredTier* registered = find_registered(choice.target);
    if (registered == nullptr || registered->alias_of.empty()) return choices.push_back(choice);
    if (!choice.parameters.empty()) throw bad_input("the tier {} takes no parameters", choice.target);
    std::vector<TierChoice> pieces = parse_tier_name(registered->alias_of).first;
    for (TierChoice& piece : pieces) {
      piece.first = std::max(piece.first, choice.first);
      piece.last = std::min(piece.last, choice.last);
      piece.passes_on = &piece != &pieces.back();
      choices.push_back(piece);
    }
  }

  std::vector<TierChoice> dispatch() {
    std::vector<TierChoice> choices;
    do {
      TierChoice choice = target();
      if (skip('?')) choice.parameters = take_until("@+");
      if (skip('@')) read_range(choice);
      append(choice, choices);
    } while (skip('/'));
    return choices;
  }

  std::string_view whole_;
  std::string_view rest_;
  const StageInfo* stage_;
};

}  // namespace

const RegisteredTier* find_registered(std::string_view name, const StageInfo* stage) {
  for (const StageInfo* known : known_stages()) {
    const auto tier = std::ranges::find(known->tiers, lower_case(name), &RegisteredTier::name);
    if (tier != known->tiers.end() && (stage == nullptr || stage == known)) return &*tier;
  }
  return nullptr;
}

std::string TierChoice::file() const {
  if (kind == TierKind::library) return target;
  return kind == TierKind::python && !target.starts_with(caller_prefix) ? target.substr(0, target.rfind(':')) : "";
}

std::vector<TierChoice> TierName::choices() const {
  std::vector<TierChoice> all;
  for (const TierLink& link : links) all.insert(all.end(), link.choices.begin(), link.choices.end());
  return all;
}

bool TierName::needs_python() const {
  return std::ranges::any_of(choices(),
                             [](const auto& c) { return c.kind == TierKind::python || c.kind == TierKind::peer; });
}

bool TierName::has_callers_function() const {
  return std::ranges::any_of(choices(), [](const auto& choice) { return choice.target.starts_with(caller_prefix); });
}

TierName parse_tier_name(std::string_view text, const StageInfo* stage) { return Parser(text, stage).name(); }

}  // namespace routerlab
