#include "reports/files/csv.h"

#include <algorithm>

#include "core/support/names.h"
#include "reports/print/printable.h"
#include "reports/stage_report.h"

namespace routerlab {
namespace {

std::string field(std::string_view raw) {
  std::string text = printable(raw);
  const std::string_view start = trimmed(text).substr(0, 1);
  if (start.find_first_of("=+-@") == 0) text.insert(0, 1, '\'');
  if (text.find_first_of(",;\"\n") == std::string::npos) return text;
  return "\"" + join(split(text, '"'), "\"\"") + "\"";
}

template <class Number>
requires std::is_arithmetic_v<Number> std::string field(Number number) {
  if constexpr (std::is_floating_point_v<Number>) return fmt::format("{:.6g}", number);
  return fmt::format("{}", number);
}

template <NamedEnum Enum>
std::string field(Enum value) {
  return name_of(value);
}

template <class Value>
std::string field(const std::optional<Value>& value) {
  return value ? field(*value) : "";
}

template <class Whole, class Part>
std::optional<Part> part(const std::optional<Whole>& whole, Part Whole::*member) {
  return whole ? std::optional((*whole).*member) : std::nullopt;
}

template <class... Values>
std::string fields(const Values&... values) {
  return join({field(values)...}, ",");
}

constexpr const char* fixture_titles = "gpu,fixture,origin,hash,hidden,experts,top_k,";

std::string fixture_fields(const Environment& environment, const FixtureSummary& fixture) {
  return fields(environment.gpu, fixture.name, fixture.origin, fixture.hash, fixture.spec.hidden, fixture.spec.experts,
                fixture.spec.rule.top_k) +
         ",";
}

std::string timing_fields(const Timing& timing) {
  std::vector<std::string> kernels;
  for (const KernelLaunch& kernel : timing.kernels) kernels.push_back(kernel.name);
  return fields(timing.stage, timing.method, timing.batch_size, timing.median_us, timing.lower_quartile_us,
                timing.upper_quartile_us, timing.samples, timing.baseline, timing.speedup,
                part(timing.speedup_interval, &Interval::low), part(timing.speedup_interval, &Interval::high),
                timing.verdict, timing.bytes, timing.flops, timing.limit,
                timing.limit ? std::optional(timing.limit_us) : std::nullopt, join(kernels, " + "));
}

std::vector<std::string> detail_titles(const ProfileResults& results) {
  std::vector<std::string> titles;
  for (const ProfileRun& run : results.runs) {
    for (const Timing& timing : run.timings) {
      for (const Details::Entry& entry : timing.details.entries()) add_once(titles, entry.first);
    }
  }
  return titles;
}

std::string detail_fields(const Timing& timing, const std::vector<std::string>& titles) {
  std::string text;
  for (const std::string& title : titles) {
    const std::optional<double> number = timing.details.number(title);
    text += "," + (number ? field(number) : field(timing.details.text(title)));
  }
  return text;
}

}  // namespace

std::string to_csv(const ProfileResults& results) {
  const std::vector<std::string> own_titles = detail_titles(results);
  std::string timing_titles =
      "stage,method,batch_size,median_us,lower_quartile_us,upper_quartile_us,samples,baseline,speedup,speedup_low,"
      "speedup_high,verdict,bytes,flops,limit,limit_us,kernels";
  for (const std::string& title : own_titles) timing_titles += "," + field(title);
  std::string text = fmt::format("{}cold_weights,pdl,tier,status,reason,{}\n", fixture_titles, timing_titles);
  for (const ProfileRun& run : results.runs) {
    for (const ProfiledTier& tier : run.tiers) {
      const std::string start = fixture_fields(results.environment, run.fixture) +
                                fields(run.cold_weights, run.pdl, tier.name, tier.verdict, tier.reason) + ",";
      const size_t before = text.size();
      for (const Timing& timing : run.timings) {
        if (timing.tier == tier.name) text += start + timing_fields(timing) + detail_fields(timing, own_titles) + "\n";
      }
      if (text.size() == before) text += start + std::string(std::ranges::count(timing_titles, ','), ',') + "\n";
    }
  }
  return text;
}

std::string to_csv(const VerifyResults& results) {
  const std::vector<Figure> figures =
      report_of(results.runs.empty() ? "" : results.runs.front().stage).figures(Place::csv);
  std::string text = fmt::format("{}layer,tokens,tier,stage,verdict,reason,cases_run,cases_declined,", fixture_titles);
  for (const Figure& figure : figures) text += field(join(split(figure.name(), ' '), "_")) + ",";
  text += "batch_invariant\n";
  for (const VerifyRun& run : results.runs) {
    for (const TierResult& tier : run.tiers) {
      text += fixture_fields(results.environment, run.fixture) +
              fields(run.fixture.layer, run.tokens, tier.name, tier.stage, tier.verdict, tier.reason, tier.cases_run,
                     tier.cases_declined) +
              ",";
      for (const Figure& figure : figures) {
        const std::optional<double> value = figure.value(tier.details);
        text += (value && figure.is_count() ? fmt::format("{:.0f}", *value) : field(value)) + ",";
      }
      text += field(tier.batch_invariant) + "\n";
    }
  }
  return text;
}

std::string to_csv(const Comparison& comparison) {
  std::string text = fmt::format("{}tier_before,tier_after,what,batch_sizes,before,after,result\n", fixture_titles);
  for (const RunComparison& run : comparison.runs) {
    for (const TierComparison& tier : run.tiers) {
      const auto add_row = [&](const auto&... values) {
        text += fixture_fields(comparison.after.environment, run.fixture) + fields(tier.before, tier.after, values...) +
                "\n";
      };
      const std::string none;
      for (const SpeedChange& speed : tier.speeds) {
        add_row(fmt::format("{} {} us", speed.stage, name_of(speed.method)), speed.batch_size, speed.before_us,
                speed.after_us, speed.verdict);
      }
      for (const ErrorChange& error : tier.errors)
        add_row(error.measure, none, error.before, error.after, std::string(error.regressed ? "less_accurate" : ""));
      for (const Change& change : tier.changes) {
        if (change.kind == ChangeKind::slower || change.kind == ChangeKind::less_accurate) continue;
        add_row(change.kind, format_number_list({change.batch_sizes.begin(), change.batch_sizes.end()}), none, none,
                change.message);
      }
    }
  }
  for (const FixtureSummary& fixture : comparison.missing_runs)
    text += fixture_fields(comparison.after.environment, fixture) + ",,missing,,,,ran before and not after\n";
  return text;
}

}  // namespace routerlab
