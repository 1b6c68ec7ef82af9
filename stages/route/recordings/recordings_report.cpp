#include "stages/route/recordings/recordings_report.h"

#include <fmt/format.h>

#include "core/support/names.h"
#include "reports/files/file_json.h"
#include "reports/pages/sections.h"
#include "stages/route/report/file_form.h"

namespace routerlab {

ROUTERLAB_JSON(RouteFlip, token, cause, only_first, only_second, margin, beyond_tolerance)
ROUTERLAB_JSON(RecordingSide, fixture, recording)
ROUTERLAB_JSON(RecordingComparison, command, first, second, two_inputs, same_router, has_weights, difference,
               inputs_differing, max_input_difference, max_weight_difference, flips_by_cause, flips_beyond_tolerance,
               flips)

namespace {

constexpr size_t most_flips_shown = 10;

std::string side_text(const char* place, const RecordingSide& side) {
  return fmt::format("{}: '{}' of {}, {}, hash {}", place, side.recording, side.fixture.name,
                     name_of(side.fixture.origin), side.fixture.hash);
}

std::vector<Cell> count_row(const char* what, int64_t count, int64_t all) {
  return {{what},
          {fmt::format("{} of {}", with_commas(count), with_commas(all)), count > 0 ? Tone::caution : Tone::plain},
          {short_number(100 * static_cast<double>(count) / static_cast<double>(all)) + "%"}};
}

void add_counts(Document& document, const RecordingComparison& comparison) {
  const Difference& found = comparison.difference;
  Table table{
      {{"what differs"}, {"count", Content::numbers}, {"share", Content::numbers}, {"by up to", Content::numbers}}};
  const auto add = [&](const char* what, int64_t count, int64_t all, double largest = 0) {
    table.rows.push_back(count_row(what, count, all));
    if (largest > 0) table.rows.back().push_back({short_number(largest)});
  };
  add("the set of experts", found.rerouted, found.tokens);
  add("the order of the same set", found.reordered, found.tokens);
  if (comparison.has_weights)
    add("the weights of the same set", found.reweighted, found.tokens, comparison.max_weight_difference);
  if (found.values > 0) add("logits", found.values_differing, found.values, found.max_absolute);
  if (comparison.two_inputs)
    add("the router's input", comparison.inputs_differing, found.tokens, comparison.max_input_difference);
  document.table(std::move(table));
}

void add_causes(Document& document, const RecordingComparison& comparison) {
  constexpr std::array meanings = {
      "one file holds one side's input. Give each side's own, in two files, to tell the router from its input",
      "FP64 chooses the same experts on both inputs, and a side's arithmetic does not",
      "each side agrees with FP64 on its own input",
      "each side agrees with FP64, and the routers' own numbers make the difference",
      "FP64's choices on the two inputs differ, and a side strays from its own too"};
  Table table{{{"cause"}, {"flips", Content::numbers}, {"meaning", Content::prose}}};
  for (size_t cause = 0; cause < meanings.size(); ++cause) {
    const auto found = comparison.flips_by_cause.find(name_of(static_cast<FlipCause>(cause)));
    if (found != comparison.flips_by_cause.end())
      table.rows.push_back({{found->first}, {with_commas(found->second)}, {meanings[cause]}});
  }
  document.heading(2, "What caused the flips");
  document.table(std::move(table));
  if (comparison.flips_beyond_tolerance == 0) return;
  document.paragraph(fmt::format("In {}, a side's choice is no near-tie on its file's input, at the precision that it "
                                 "declares. router-verify on that file says more.",
                                 counted(comparison.flips_beyond_tolerance, "flip")),
                     Tone::bad);
}

void add_flips(Document& document, const RecordingComparison& comparison) {
  Table table{{{"token", Content::numbers},
               {"cause"},
               {"only the first", Content::prose},
               {"only the second", Content::prose},
               {"FP64 margin", Content::numbers}}};
  for (size_t i = 0; i < std::min(comparison.flips.size(), most_flips_shown); ++i) {
    const RouteFlip& flip = comparison.flips[i];
    table.rows.push_back({{std::to_string(flip.token)},
                          {name_of(flip.cause)},
                          {fmt::format("{}", fmt::join(flip.only_first, " "))},
                          {fmt::format("{}", fmt::join(flip.only_second, " "))},
                          {short_number(flip.margin)}});
  }
  document.heading(2, "The first flips (--json has more)");
  document.table(std::move(table));
}

}  // namespace

Document recordings_report(const RecordingComparison& comparison) {
  const Difference& found = comparison.difference;
  Document document;
  document.heading(1, found.identical() ? fmt::format("router-report: the same on {}", counted(found.tokens, "token"))
                                        : fmt::format("router-report: {} of {} rerouted", with_commas(found.rerouted),
                                                      counted(found.tokens, "token")));
  std::vector<std::string> facts = {side_text("First", comparison.first), side_text("Second", comparison.second)};
  if (const int64_t left_out = comparison.first.fixture.tokens - found.tokens; left_out > 0)
    facts.push_back(fmt::format("Left out: {} of padding, or not finite", counted(left_out, "row")));
  if (!comparison.same_router) facts.emplace_back("The two files' routers differ, in their numbers or their rule");
  document.list(std::move(facts));
  add_counts(document, comparison);
  if (!comparison.flips.empty()) {
    add_causes(document, comparison);
    add_flips(document, comparison);
  }
  document.code(comparison.command);
  return document;
}

std::string to_json_text(const RecordingComparison& comparison) {
  Json file = comparison;
  to_router_file(file);
  return labelled_text(std::move(file), "routerlab-recordings");
}

}  // namespace routerlab
