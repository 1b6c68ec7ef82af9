#include "stages/route/recordings/recordings_report.h"

#include <fmt/format.h>

#include "core/support/names.h"
#include "reports/files/file_json.h"
#include "reports/pages/sections.h"
#include "reports/print/printable.h"
#include "stages/route/report/file_form.h"
#include "verify/engine/difference.h"

namespace routerlab {

ROUTERLAB_JSON(RouteFlip, token, cause, only_first, only_second, margin, beyond_tolerance, is_first, text)
ROUTERLAB_JSON(RecordingSide, fixture, recording, path)
ROUTERLAB_JSON(RecordingComparison, layer, first, second, two_inputs, borrowed, same_router, has_weights, difference,
               inputs_differing, max_input_difference, max_weight_difference, flips_by_cause, flips_beyond_tolerance,
               first_flips, tokens_by_position, flips_by_position, flips)
ROUTERLAB_JSON(Mismatch, kind, text)
ROUTERLAB_JSON(Disagreement, command, mismatches, notes, positions_per_bin, tokens_flipped, layers)

namespace {

constexpr size_t most_flips_shown = 10;
constexpr size_t position_columns = 8;

// As if it were one layer. Its sides, and its flips, are those of the first layer that has any flip.
RecordingComparison sum_of(const Disagreement& all) {
  const auto diverging = std::ranges::find_if(all.layers, [](const auto& layer) { return !layer.flips.empty(); });
  const RecordingComparison& leader = diverging == all.layers.end() ? all.layers.front() : *diverging;
  RecordingComparison sum = leader;
  for (const RecordingComparison& layer : all.layers) {
    if (&layer == &leader) continue;
    accumulate(sum.difference, layer.difference);
    sum.two_inputs &= layer.two_inputs;
    sum.borrowed |= layer.borrowed;
    sum.same_router &= layer.same_router;
    sum.inputs_differing += layer.inputs_differing;
    raise_to(sum.max_input_difference, layer.max_input_difference);
    raise_to(sum.max_weight_difference, layer.max_weight_difference);
    for (const auto& [cause, count] : layer.flips_by_cause) sum.flips_by_cause[cause] += count;
    sum.flips_beyond_tolerance += layer.flips_beyond_tolerance;
    sum.first_flips += layer.first_flips;
    for (size_t bin = 0; bin < sum.tokens_by_position.size(); ++bin) {
      sum.tokens_by_position[bin] += layer.tokens_by_position[bin];
      sum.flips_by_position[bin] += layer.flips_by_position[bin];
    }
  }
  return sum;
}

std::string side_text(const char* place, const RecordingSide& side, size_t layers) {
  if (side.recording.empty()) return fmt::format("{}: the ids of {}", place, side.path);
  return fmt::format(
      "{}: '{}' of {}, {}, hash {}{}", place, side.recording, side.path, name_of(side.fixture.origin),
      side.fixture.hash,
      layers > 1 ? fmt::format(", and {}", counted(static_cast<int64_t>(layers) - 1, "more layer")) : "");
}

std::string percent_text(int64_t count, int64_t all) {
  return all == 0 ? absent : short_number(100 * static_cast<double>(count) / static_cast<double>(all)) + "%";
}

std::vector<Cell> count_row(const char* what, int64_t count, int64_t all) {
  return {{what},
          {fmt::format("{} of {}", with_commas(count), with_commas(all)), count > 0 ? Tone::caution : Tone::plain},
          {percent_text(count, all)}};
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

// What a choice that rounding cannot explain means depends on whose input it was held against.
void add_tolerance(Document& document, const RecordingComparison& sum) {
  const int64_t beyond = sum.flips_beyond_tolerance, flips = sum.difference.rerouted;
  if (sum.first.recording.empty() && sum.second.recording.empty()) {
    return document.paragraph("Ids alone show where the sides differ. To learn why, record a fixture on either side.");
  }
  if (sum.borrowed) {
    document.paragraph(
        "Both files hold the same hidden states, bit for bit. If one borrowed them from the other, they "
        "say nothing of its own input. If both really had them, the router caused these flips.",
        Tone::caution);
  }
  if (!sum.two_inputs || sum.borrowed) {
    document.paragraph(fmt::format(
        "On the one input that is known, the router's rounding can explain {} of the {}{}.{}",
        with_commas(flips - beyond), counted(flips, "flip"),
        beyond < flips ? ", though a slightly different input could too" : "",
        beyond > 0
            ? fmt::format(" For the other {}, a side had another input, or its router is wrong.", with_commas(beyond))
            : ""));
  } else if (beyond > 0) {
    document.paragraph(
        fmt::format("In {}, a side's choice is no near-tie on its file's input, at the precision that it "
                    "declares. router-verify on that file says more.",
                    counted(beyond, "flip")),
        Tone::bad);
  }
}

void add_causes(Document& document, const RecordingComparison& sum) {
  constexpr std::array meanings = {
      "to tell the router from its input takes each side's own hidden states, of the same layer",
      "FP64 chooses the same experts on both inputs, and a side's arithmetic does not",
      "each side agrees with FP64 on its own input",
      "each side agrees with FP64, and the routers' own numbers make the difference",
      "FP64's choices on the two inputs differ, and a side strays from its own too",
      "the swapped experts rank equally on each side that has logits, so the order of ties decides"};
  Table table{{{"cause"}, {"flips", Content::numbers}, {"meaning", Content::prose}}};
  for (size_t cause = 0; cause < meanings.size(); ++cause) {
    const auto found = sum.flips_by_cause.find(name_of(static_cast<FlipCause>(cause)));
    if (found != sum.flips_by_cause.end())
      table.rows.push_back({{found->first}, {with_commas(found->second)}, {meanings.at(cause)}});
  }
  document.heading(2, "What caused the flips");
  document.table(std::move(table));
  add_tolerance(document, sum);
}

void add_layers(Document& document, const Disagreement& all, const RecordingComparison& sum) {
  Table table;
  table.add_numbers({"layer", "flips", "share", "a token's\nfirst"});
  for (const auto& [cause, count] : sum.flips_by_cause) table.add_numbers({cause});
  if (sum.two_inputs) table.add_numbers({"inputs differ\nby up to"});
  for (const RecordingComparison& layer : all.layers) {
    const Difference& found = layer.difference;
    std::vector<Cell>& row = table.rows.emplace_back(std::vector<Cell>{{layer.layer},
                                                                       {with_commas(found.rerouted)},
                                                                       {percent_text(found.rerouted, found.tokens)},
                                                                       {with_commas(layer.first_flips)}});
    for (const auto& [cause, count] : sum.flips_by_cause)
      row.push_back({with_commas(layer.flips_by_cause.contains(cause) ? layer.flips_by_cause.at(cause) : 0)});
    if (sum.two_inputs) row.push_back({short_number(layer.max_input_difference)});
  }
  document.heading(2, "By layer");
  document.table(std::move(table));
}

void add_positions(Document& document, const Disagreement& all, const RecordingComparison& sum) {
  const size_t bins = sum.tokens_by_position.size(), step = (bins - 1) / position_columns + 1;
  Table table{{{"from token"}}, {{{"flips"}}}};
  for (size_t first = 0; first < bins; first += step) {
    int64_t tokens = 0, flips = 0;
    for (size_t bin = first; bin < std::min(bins, first + step); ++bin) {
      tokens += sum.tokens_by_position[bin];
      flips += sum.flips_by_position[bin];
    }
    table.add_numbers({std::to_string(static_cast<int64_t>(first) * all.positions_per_bin)});
    table.rows[0].push_back({percent_text(flips, tokens)});
  }
  document.heading(2, "By position");
  document.table(std::move(table));
}

void add_flips(Document& document, const RecordingComparison& sum, bool names_layer) {
  const bool has_text = std::ranges::any_of(sum.flips, [](const RouteFlip& flip) { return !flip.text.empty(); });
  const bool has_margins = !sum.first.recording.empty() || !sum.second.recording.empty();
  Table table{{{"token", Content::numbers},
               {"cause"},
               {"only the first", Content::prose},
               {"only the second", Content::prose}}};
  if (has_margins) table.add_numbers({"FP64 margin"});
  if (has_text) table.columns.push_back({"text"});
  for (size_t i = 0; i < std::min(sum.flips.size(), most_flips_shown); ++i) {
    const RouteFlip& flip = sum.flips[i];
    std::vector<Cell>& row =
        table.rows.emplace_back(std::vector<Cell>{{std::to_string(flip.token)},
                                                  {name_of(flip.cause)},
                                                  {fmt::format("{}", fmt::join(flip.only_first, " "))},
                                                  {fmt::format("{}", fmt::join(flip.only_second, " "))}});
    if (has_margins) row.push_back({short_number(flip.margin)});
    if (has_text) row.push_back({clipped_line(json_text(flip.text), 24)});
  }
  document.heading(2, fmt::format("The first flips{} (--json has more)", names_layer ? " of layer " + sum.layer : ""));
  document.table(std::move(table));
}

std::string headline(const Disagreement& all, const RecordingComparison& sum) {
  const std::string tokens = counted(all.layers.front().difference.tokens, "token");
  const std::string layers = counted(std::ssize(all.layers), "layer");
  if (sum.difference.identical()) {
    return fmt::format("the same on {}{}{}", tokens, all.layers.size() > 1 ? " in " + layers : "",
                       all.mismatches.empty() ? "" : ", but the sides do not match as given");
  }
  return fmt::format("{} of {} rerouted{}", with_commas(all.tokens_flipped), tokens,
                     all.layers.size() > 1 ? " in some of " + layers : "");
}

}  // namespace

Document recordings_report(const Disagreement& all) {
  Document document;
  const RecordingComparison sum = all.layers.empty() ? RecordingComparison() : sum_of(all);
  document.heading(1, "router-report: " + (all.layers.empty() ? "nothing to compare" : headline(all, sum)));
  for (const Mismatch& one : all.mismatches) document.paragraph(one.text, Tone::bad);
  if (all.layers.empty()) return document;
  const bool has_layers = all.layers.size() > 1;
  std::vector<std::string> facts = {side_text("First", sum.first, all.layers.size()),
                                    side_text("Second", sum.second, all.layers.size())};
  facts.insert(facts.end(), all.notes.begin(), all.notes.end());
  if (const int64_t left_out = sum.first.fixture.tokens - all.layers.front().difference.tokens; left_out > 0)
    facts.push_back(
        fmt::format("Left out: {} of padding, not finite, or without a route on a side", counted(left_out, "row")));
  if (!sum.same_router) facts.emplace_back("The two files' routers differ, in their numbers or their rule");
  if (has_layers && !sum.flips.empty()) {
    facts.push_back(fmt::format(
        "The routes first differ in layer {}. Of the {}, {} are of a token that had already "
        "flipped in an earlier layer",
        sum.layer, counted(sum.difference.rerouted, "flip"), with_commas(sum.difference.rerouted - sum.first_flips)));
  }
  const auto drifting = std::ranges::find_if(all.layers, [](const auto& layer) { return layer.inputs_differing > 0; });
  if (has_layers && drifting != all.layers.end())
    facts.push_back("The routers' inputs first differ in layer " + drifting->layer);
  document.list(std::move(facts));
  add_counts(document, sum);
  if (!sum.flips.empty()) {
    add_causes(document, sum);
    if (has_layers) add_layers(document, all, sum);
    add_positions(document, all, sum);
    add_flips(document, sum, has_layers);
  }
  document.code(all.command);
  return document;
}

std::string to_json_text(const Disagreement& all) {
  Json file = all;
  if (!all.layers.empty()) file.update(Json(sum_of(all)));
  to_router_file(file);
  return labelled_text(std::move(file), "routerlab-recordings");
}

}  // namespace routerlab
