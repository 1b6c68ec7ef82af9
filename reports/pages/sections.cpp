#include "reports/pages/sections.h"

#include "core/support/names.h"

namespace routerlab {

std::string continued_command(const std::string& command) {
  constexpr size_t width = terminal_columns - 4;
  const std::vector<std::string> words = shell_words(command);
  std::vector<std::string> lines;
  for (const std::string& word : words) {
    if (!lines.empty() && lines.back().size() + 1 + word.size() <= width) {
      lines.back() += " " + word;
    } else {
      lines.push_back(lines.empty() ? word : "  " + word);
    }
  }
  return join(lines, " \\\n");
}

std::string short_number(double value) { return fmt::format("{:.3g}", value); }

std::string batch_sizes_text(const std::vector<int64_t>& rising) {
  constexpr size_t longest_list = 22;
  std::string list = format_number_list(rising);
  if (list.size() <= longest_list) return list;
  return fmt::format("{} to {} ({} sizes)", rising.front(), rising.back(), rising.size());
}

bool has_failed(const TierOutcome& tier) { return tier.verdict == Verdict::fail || tier.verdict == Verdict::crashed; }

bool gave_outputs(const CaseResult& result) {
  return result.verdict == Verdict::pass || result.verdict == Verdict::fail;
}

std::string command_title(const std::string& command, const std::string& stage) {
  return &stage_of(stage) == known_stages().front() ? command : command + ", " + stage_of(stage).name;
}

void add_figure_columns(Table& table, const std::string& stage, Place place) {
  for (const Figure& figure : report_of(stage).figures(place)) table.columns.push_back({figure.title, figure.content});
}

void add_figure_cells(std::vector<Cell>& row, const std::string& stage, Place place,
                      const std::vector<Details>& tiers) {
  for (const Figure& figure : report_of(stage).figures(place)) row.push_back(figure.cell(tiers));
}

Cell verdict_cell(Verdict verdict) {
  const bool failed = verdict == Verdict::fail || verdict == Verdict::crashed;
  return {name_of(verdict), verdict == Verdict::pass ? Tone::good : failed ? Tone::bad : Tone::caution};
}

std::string hardware_text(const Environment& environment) {
  std::vector<std::string> parts;
  if (!environment.gpu.empty()) {
    parts.push_back(fmt::format("{} (sm_{}, {} SMs, {} MiB L2)", environment.gpu, environment.compute_capability,
                                environment.multiprocessors, environment.l2_bytes >> 20));
  } else if (!environment.no_gpu_reason.empty()) {
    const std::string& reason = environment.no_gpu_reason;
    parts.push_back(reason.starts_with("no GPU") ? reason : "no GPU: " + reason);
  }
  if (!environment.cpu.empty()) {
    parts.push_back(fmt::format("{}, {}", environment.cpu, counted(environment.threads, "thread")));
  }
  return parts.empty() ? "not recorded" : join(parts, "; ");
}

std::string versions_text(const Environment& environment) {
  std::vector<std::string> versions;
  for (const auto& [name, version] : environment.versions) versions.push_back(fmt::format("{} {}", name, version));
  return join(versions, ", ");
}

void add_reasons(Document& document, const std::vector<TierOutcome>& tiers) {
  Remarks reasons;
  std::vector<const TierOutcome*> with_tracebacks;
  for (const TierOutcome& tier : tiers) {
    if (tier.verdict == Verdict::pass) continue;
    const std::string_view reason = trimmed(tier.reason);
    if (reason.find('\n') == std::string_view::npos) {
      reasons.add(tier.name, fmt::format("{}{}{}", name_of(tier.verdict), reason.empty() ? "" : ": ", reason));
    } else {
      with_tracebacks.push_back(&tier);
    }
  }
  document.list(reasons.lines());
  for (const TierOutcome* tier : with_tracebacks) {
    document.paragraph(fmt::format("{}: {}:", tier->name, name_of(tier->verdict)), verdict_cell(tier->verdict).tone);
    document.code(std::string(trimmed(tier->reason)));
  }
}

std::string not_run_line(const std::vector<TierOutcome>& tiers) {
  std::vector<std::string> names, reasons;
  for (const TierOutcome& tier : tiers) {
    add_once(names, tier.name);
    add_once(reasons, first_and_last_line(tier.reason));
  }
  const std::string count = counted(std::ssize(names), "tier");
  for (const std::string& line : {fmt::format("Not run: {} ({})", join(names, ", "), join(reasons, "; ")),
                                  fmt::format("Not run: {} ({})", count, join(reasons, "; ")),
                                  fmt::format("Not run: {} (--details says why)", join(names, ", "))}) {
    if (line.size() + 2 <= terminal_columns) return line;
  }
  return fmt::format("Not run: {} (--details says which, and why)", count);
}

std::string first_and_last_line(const std::string& text) {
  const std::vector<std::string> lines = split(trimmed(text), '\n');
  return lines.size() < 2 ? std::string(trimmed(text)) : fmt::format("{} ... {}", lines.front(), lines.back());
}

std::string last_line(const std::string& text) {
  const std::string_view whole = trimmed(text);
  return std::string(whole.substr(whole.rfind('\n') + 1));
}

std::string finding_text(const Finding& finding) { return fmt::format("finding ({}): {}", finding.name, finding.text); }

Paragraph verdict_line(const std::string& title, const std::vector<TierOutcome>& tiers, int64_t findings) {
  std::vector<std::string> failed;
  for (const TierOutcome& tier : tiers) {
    if (has_failed(tier)) add_once(failed, tier.name);
  }
  const std::string line = title + (findings > 0 ? "; " + counted(findings, "finding") : "");
  const std::string with_names = fmt::format("{}. FAILED: {}", line, join(failed, ", "));
  if (!failed.empty()) return {with_names.size() <= terminal_columns ? with_names : line + ". FAILED", Tone::bad};
  return {line, std::ranges::count(tiers, Verdict::pass, &TierOutcome::verdict) > 0 ? Tone::good : Tone::caution};
}

void add_provenance(Document& document, const Environment& environment, const std::string& command, Heading heading) {
  document.blocks.emplace_back(std::move(heading));
  std::vector<std::string> lines;
  if (!environment.versions.empty()) lines.push_back(versions_text(environment));
  for (const auto& [name, path] : environment.libraries) lines.push_back(fmt::format("Loaded {}: {}", name, path));
  document.list(std::move(lines));
  if (!command.empty()) document.code(continued_command(command));
}

void Remarks::add(const std::string& tier, const std::string& remark) {
  for (auto& [known, tiers] : tiers_by_remark_) {
    if (known != remark) continue;
    add_once(tiers, tier);
    return;
  }
  tiers_by_remark_.push_back({remark, {tier}});
}

std::vector<std::string> Remarks::lines(bool with_names) const {
  std::vector<std::string> result;
  for (const auto& [remark, tiers] : tiers_by_remark_)
    result.push_back(with_names ? fmt::format("{}: {}", join(tiers, ", "), remark) : remark);
  return result;
}

}  // namespace routerlab
