#include "reports/pull_request/pull_request.h"

#include <algorithm>

#include "core/support/names.h"
#include "reports/pages/fixture_report.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/pages/sections.h"
#include "reports/print/printable.h"
#include "reports/pull_request/checks_table.h"
#include "reports/pull_request/conclusion.h"
#include "reports/pull_request/full_results.h"
#include "reports/pull_request/remarks.h"
#include "reports/pull_request/speeds.h"

namespace routerlab {
namespace {

constexpr size_t most_tier_columns = 5;

// How much of each part shows. The rest of it is folded.
struct Room {
  size_t purpose_lines, conclusions, command_lines, speed_rows, remarks;
  bool checks = true, picture = true;
};

// The first that fits is taken. The last always does.
constexpr Room rooms[] = {{12, 4, 8, 16, 8},
                          {12, 4, 8, 12, 6},
                          {12, 3, 8, 10, 5},
                          {8, 3, 8, 10, 3},
                          {8, 3, 8, 8, 3},
                          {6, 2, 6, 6, 3},
                          {4, 2, 6, 6, 3, true, false},
                          {4, 2, 4, 4, 3, false, false}};

// How much of the folded part fits GitHub's limit.
struct Extent {
  size_t contests;
  bool details;
};

// What shows, and what found no room there.
struct Parts {
  Document shown, overflow;

  void fold(const char* title, const Document& contents) {
    if (contents.blocks.empty()) return;
    overflow.heading(3, title);
    overflow.append(contents);
  }
};

// Returns how many of them show.
size_t add_paragraphs(Parts& parts, const char* title, const std::vector<Paragraph>& all, size_t most) {
  Document rest;
  for (size_t i = 0; i < all.size(); ++i) (i < most ? parts.shown : rest).blocks.emplace_back(all[i]);
  parts.fold(title, rest);
  return std::min(most, all.size());
}

void add_purpose(Parts& parts, const PullRequest& request, const Room& room) {
  parts.shown.heading(1, "Purpose");
  std::vector<std::string> lines = split(trimmed(request.purpose), '\n');
  if (lines.size() > room.purpose_lines) {
    parts.fold("The purpose in full", {{Paragraph{request.purpose}}});
    lines.resize(room.purpose_lines);
    lines.back() += " (continued below)";
  }
  if (!request.purpose.empty()) parts.shown.paragraph(join(lines, "\n"));
  std::vector<Paragraph> conclusions = conclusions_of(request.contests);
  for (Paragraph& sentence : conclusions) sentence.text = clipped_line(sentence.text, 1000);
  const size_t left = conclusions.size() - add_paragraphs(parts, "Further results", conclusions, room.conclusions);
  if (left == 0) return;
  const auto bad = std::ranges::count(conclusions.end() - static_cast<ptrdiff_t>(left), conclusions.end(), Tone::bad,
                                      &Paragraph::tone);
  parts.shown.paragraph(fmt::format("Folded below: {}{}.", counted(static_cast<int64_t>(left), "more result"),
                                    bad > 0 ? fmt::format(", {} of them FAILED or NOT VERIFIED", bad) : ""));
}

std::string commands_of(const PullRequest& request) {
  std::vector<std::string> commands;
  for (const VerifyResults& results : request.evidence.verified) add_once(commands, results.command);
  for (const ProfileResults& results : request.evidence.profiled) add_once(commands, results.command);
  // Results that `pr` itself gathered need no second command.
  if (commands.size() > 1 || !commands.front().starts_with("router-report")) commands.push_back(request.command);
  std::ranges::transform(commands, commands.begin(), continued_command);
  const auto& versions = request.contests.front().environment->versions;
  const std::string checkout =
      "./routerlab  # a checkout" + (versions.contains("routerlab") ? " of version " + versions.at("routerlab") : "");
  return fmt::format("pip install {}\n{}", request.source.empty() ? checkout : shell_quoted(request.source),
                     join(commands, "\n"));
}

void add_plan(Parts& parts, const PullRequest& request, const Room& room) {
  parts.shown.heading(1, "Test Plan");
  const std::string commands = commands_of(request);
  const bool fits = split(commands, '\n').size() <= room.command_lines;
  fits ? parts.shown.code(commands) : parts.fold("Commands", {{Code{commands}}});
  std::vector<std::string> references;
  for (const Contest& contest : request.contests) {
    if (contest.candidate.checked.tier != nullptr)
      add_once(references, report_of(contest.run->stage).wording().reference);
  }
  parts.shown.paragraph(fmt::format(
      "{} {}times the kernels in alternating rounds{}.{}", fits ? "This" : "routerlab, by the commands folded below,",
      references.empty() ? "" : fmt::format("checks the outputs against {}, and ", join(references, " and ")),
      references.empty() ? ", and checks no output" : "",
      request.test_file.empty()
          ? ""
          : fmt::format(" The unit test is {}, which needs only pytest, torch and the kernel.", request.test_file)));
}

// What was timed, and on what.
std::string setting_text(const PullRequest& request) {
  std::vector<std::string> subjects, meanings, data, versions, limits;
  bool any_synthetic = false;
  for (const Contest& contest : request.contests) {
    const ProfileRun& run = *contest.run;
    const StageInfo& stage = stage_of(run.stage);
    const bool is_part = stage.pair && !contest.stages.empty() && contest.stages.front() != stage.name;
    add_once(subjects, is_part ? fmt::format("the {}'s {}", stage.noun, contest.stages.front()) : "the " + stage.noun);
    add_once(meanings, method_meaning(contest.method));
    const bool is_synthetic = run.fixture.origin == Origin::synthetic;
    any_synthetic |= is_synthetic;
    add_once(data,
             fmt::format("{}{} ({})", is_synthetic ? "" : fmt::format("{} inputs of ", name_of(run.fixture.origin)),
                         model_text(run.fixture), shape_and_rule_text(run.fixture.spec, run.stage)));
    for (const auto& [package, version] : contest.environment->versions) {
      if (contest.baseline.name.starts_with(package)) add_once(versions, fmt::format("{} {}", package, version));
    }
    add_once(limits, report_of(run.stage).wording().limit_of_times);
  }
  if (request.contests.size() == 1) {
    const ProfileRun& run = *request.contests.front().run;
    for (const std::string& fact : report_of(run.stage).facts(run.fixture, run.details)) limits.push_back(fact + ".");
  }
  if (meanings.size() == 1) meanings.front().front() = lower_case(meanings.front()).front();
  limits.insert(limits.begin(),
                fmt::format("These are times of {} alone, on {}{}.{}", few_text(subjects, 3, "stage"),
                            data.size() == 1 ? data.front()
                                             : fmt::format("{} sets of inputs{}", data.size(),
                                                           any_synthetic ? ", with synthetic ones among them" : ""),
                            versions.empty() ? "" : ", with the kernels of " + few_text(versions, 2, "version"),
                            meanings.size() == 1 ? " Each is a median: " + meanings.front() : ""));
  limits.push_back(unmeasured_text(request.end_to_end));
  std::erase(limits, "");
  return clipped_line(join(limits, " "), 1000);
}

void add_result(Parts& parts, const PullRequest& request, const Room& room) {
  Document& shown = parts.shown;
  shown.heading(1, "Test Result");
  const bool met = std::ranges::any_of(request.contests, [](const Contest& one) { return !one.stages.empty(); });
  shown.paragraph(met ? setting_text(request) : "The kernels could not be timed side by side.");
  add_speeds(shown, request.contests, room.speed_rows);
  Document crowded_out;
  if (!request.picture.empty())
    (room.picture ? shown : crowded_out).blocks.emplace_back(Image{"Speed-up by batch size", request.picture});
  std::vector<const Contest*> of_first_stage;
  for (const Contest& contest : request.contests) {
    if (contest.run->stage == request.contests.front().run->stage) of_first_stage.push_back(&contest);
  }
  (room.checks ? shown : crowded_out).table(checks_table(of_first_stage, false, most_tier_columns));
  parts.fold("Summary", crowded_out);

  std::vector<std::string> remarks = remarks_on(request.contests);
  // What a whole model did comes before all but the gravest remark.
  auto place = remarks.begin() + (remarks.empty() ? 0 : 1);
  for (const ModelRunPair& pair : request.end_to_end)
    place = remarks.insert(place, clipped_line(end_to_end_summary(pair), 600)) + 1;
  if (remarks.size() > room.remarks) {
    const std::vector<std::string> rest(remarks.begin() + static_cast<ptrdiff_t>(room.remarks) - 1, remarks.end());
    parts.fold("Further remarks", {{List{rest}}});
    remarks.resize(room.remarks);
    remarks.back() = fmt::format("{} more remarks are folded below.", rest.size());
  }
  shown.list(std::move(remarks));
}

void add_machines(Document& document, const Evidence& evidence) {
  std::vector<std::string> lines;
  const auto add = [&](const Environment& environment) {
    const std::string hardware = hardware_text(environment);
    // One that loaded fewer packages adds nothing.
    const auto holds_it = [&](const ProfileResults& other) {
      return hardware_text(other.environment) == hardware && other.environment.versions != environment.versions &&
             std::ranges::includes(other.environment.versions, environment.versions);
    };
    if (!environment.versions.empty() && std::ranges::any_of(evidence.profiled, holds_it)) return;
    add_once(lines, fmt::format("{}. {}", hardware, versions_text(environment)));
  };
  for (const ProfileResults& results : evidence.profiled) add(results.environment);
  for (const VerifyResults& results : evidence.verified) add(results.environment);
  document.heading(3, "Hardware and versions");
  document.list(std::move(lines));
}

void add_folds(Document& document, const PullRequest& request, const Document& overflow, Extent extent) {
  std::vector<std::string> contents = {"verification in full", "hardware", "versions"};
  if (!request.end_to_end.empty()) contents.insert(contents.begin(), "whole-model runs");
  if (!overflow.blocks.empty()) contents.insert(contents.begin(), "the rest of the above");
  std::string title = few_text(contents, contents.size(), "");
  title.front() = static_cast<char>(std::toupper(title.front()));
  document.folded_heading(2, title);
  document.append(overflow);
  if (!request.end_to_end.empty()) document.heading(3, "End to end");
  for (const ModelRunPair& pair : request.end_to_end) add_end_to_end(document, pair);
  // Otherwise the table that shows has said it all.
  const bool with_tables = request.contests.size() > 1 || !request.contests.front().peers.empty();
  for (size_t i = 0; i < extent.contests; ++i) add_all_checks(document, request.contests[i], with_tables);
  add_machines(document, request.evidence);

  document.folded_heading(2, "All times, with confidence intervals");
  document.paragraph(
      "A time is a median, ± half the distance between its quartiles. To be called faster or slower, a kernel needs a "
      "99.5% interval that excludes 1, and an effect of at least 1%.");
  if (!extent.details) {
    const size_t left_out = request.contests.size() - extent.contests;
    document.paragraph(fmt::format("To fit GitHub's limit, the other methods and the kernels are left out{}.",
                                   left_out == 0 ? ""
                                                 : fmt::format(", and so are the last {} of {} runs, which the "
                                                               "results above still count",
                                                               left_out, request.contests.size())),
                       Tone::caution);
  }
  for (size_t i = 0; i < extent.contests; ++i) add_all_times(document, request.contests[i], extent.details);
}

Parts fitting_parts(const PullRequest& request) {
  constexpr size_t lines_of_folds = 6;  // each of the two has a blank line before it, and its own first and last
  Parts parts;
  for (const Room& room : rooms) {
    parts = {};
    add_purpose(parts, request, room);
    add_plan(parts, request, room);
    add_result(parts, request, room);
    const std::string text = to_markdown(parts.shown);
    size_t lines = lines_of_folds + std::ranges::count(text, '\n');
    for (size_t at = text.find("<br>"); at != std::string::npos; at = text.find("<br>", at + 1)) ++lines;
    if (lines <= most_shown_lines) break;
  }
  return parts;
}

}  // namespace

// Bytes are counted, which is safe however GitHub counts characters.
std::string pull_request_body(const PullRequest& request) {
  const Parts parts = fitting_parts(request);
  const auto body_of = [&](Extent extent) {
    Document document = parts.shown;
    add_folds(document, request, parts.overflow, extent);
    return to_markdown(document);
  };
  const auto fits = [](const std::string& body) { return body.size() <= most_body_characters; };
  std::string body = body_of({request.contests.size(), true});
  if (fits(body)) return body;
  body = body_of({0, false});
  if (!fits(body)) {
    throw bad_input(
        "even without tables the body has {} characters, and GitHub takes {}: give fewer files, a shorter "
        "--purpose, or name a few tiers with --candidate",
        with_commas(std::ssize(body)), with_commas(most_body_characters));
  }
  for (size_t fitting = 0, too_many = request.contests.size() + 1; too_many - fitting > 1;) {
    const size_t middle = (fitting + too_many) / 2;
    std::string longer = body_of({middle, false});
    (fits(longer) ? fitting : too_many) = middle;
    if (fitting == middle) body = std::move(longer);
  }
  return body;
}

}  // namespace routerlab
