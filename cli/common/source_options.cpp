#include "cli/common/source_options.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "cli/common/list_fixtures.h"
#include "core/model/router.h"
#include "core/support/names.h"
#include "core/support/progress.h"
#include "fixtures/synthesize.h"

namespace routerlab::cli {
namespace {

constexpr size_t most_shapes = 1000;

// A flag that is left out keeps the preset's value.
std::vector<int64_t> values_of(const std::string& list, int64_t preset_value, int64_t highest, const char* flag) {
  return list.empty() ? std::vector{preset_value} : parse_number_list(list, 1, highest, flag);
}

FixtureSource file_source(const std::string& path, std::vector<std::string>& notes_shown) {
  const FixtureFile file(path);
  for (const std::string& note : file.notes()) {
    if (std::ranges::count(notes_shown, note) == 0) tell("note: {}", note);
    add_once(notes_shown, note);
  }
  const Fixture first = file.read(0, 1);
  FixtureSource source{.outline = summarize(first)};
  source.outline.tokens = file.tokens();
  source.sample_hash = std::exchange(source.outline.hash, {}) + summarize(file.read(file.tokens() - 1, 1)).hash;
  for (const Recording& recording : first.recordings) source.recordings.push_back(recording.name);
  const auto reopen = [path, tokens = file.tokens()] {
    FixtureFile again(path);
    if (again.tokens() != tokens) throw bad_input("{} changed during the run: start again", path);
    return again;
  };
  source.open = [reopen]() -> ReadTokens {
    return [opened = reopen()](int64_t from, int64_t count) { return opened.read(from, count); };
  };
  source.summarize = [reopen] { return reopen().summary(); };
  return source;
}

// The order does not depend on that of the paths, or on where the files lie, so that every shard finds the same one.
std::vector<FixtureSource> file_sources(const std::vector<std::string>& paths) {
  std::vector<FixtureSource> sources;
  sources.reserve(paths.size());
  std::vector<std::string> notes_shown;
  for (const std::string& path : paths) sources.push_back(file_source(path, notes_shown));
  std::ranges::stable_sort(sources, {}, [](const FixtureSource& source) {
    const FixtureSummary& fixture = source.outline;
    return std::array{fixture.model, numeric_sort_key(fixture.layer),
                      numeric_sort_key(std::filesystem::path(fixture.name).filename().string()), source.sample_hash};
  });
  return sources;
}

FixtureSource synthetic_source(const Preset& shape, int64_t tokens, uint64_t seed) {
  const ReadTokens read = [=](int64_t first, int64_t count) {
    return synthesize(shape, first, std::min(count, tokens - first), seed);
  };
  return {.outline = {.name = shape.name,
                      .origin = Origin::synthetic,
                      .model = shape.name,
                      .tokens = tokens,
                      .spec = shape.spec},
          .sample_hash = fmt::format("{}, {}, seed {}", shape.name, describe_shape(shape.spec), seed),
          .open = [read] { return ReadTokens(read); },
          .summarize = [=] { return summarize(tokens, read); }};
}

}  // namespace

void SourceOptions::add_shape_flags(CLI::App& app) {
  app.add_option("--model", model_, "A synthetic stand-in for this preset, such as gpt-oss-120b")->type_name("NAME");
  app.add_option("--hidden", hidden_, "Synthetic hidden sizes (default: the preset's, or 2880)")->type_name("LIST");
  app.add_option("--experts", experts_, "Synthetic numbers of experts (default: the preset's, or 128)")
      ->type_name("LIST");
  app.add_option("--top-k", top_k_, "Synthetic experts per token (default: the preset's, or 4)")->type_name("LIST");
  app.add_option("--tokens", tokens_, "How many tokens to synthesise, or to use of a fixture")
      ->check(CLI::Range(int64_t{1}, max_file_tokens))
      ->type_name("N");
  app.add_option("--seed", seed_, "Of synthetic data (default: 0)")
      ->check(CLI::Range(int64_t{0}, INT64_MAX))
      ->type_name("N");
}

void SourceOptions::add_flags(CLI::App& app) {
  CLI::Option* fixture =
      app.add_option("--fixture", fixtures_, "HDF5 fixtures, or a folder of them (default: the shipped recording)");
  fixture->type_name("FILE");
  add_shape_flags(app);
  for (const char* flag : {"--model", "--hidden", "--experts", "--top-k"}) fixture->excludes(flag);
}

std::vector<std::string> SourceOptions::fixture_paths() const { return list_fixture_files(fixtures_); }

std::vector<FixtureSource> SourceOptions::sources(int64_t synthetic_tokens) const {
  if (!fixtures_.empty()) return file_sources(fixture_paths());
  if (!has_shape()) {
    tell("note: no --fixture or --model was given, so the shipped real fixture is used");
    return file_sources({shipped_fixture_path().string()});
  }
  std::vector<FixtureSource> all;
  for (const Preset& shape : shapes()) all.push_back(synthetic(shape, synthetic_tokens));
  return all;
}

FixtureSource SourceOptions::synthetic(const Preset& shape, int64_t usual_tokens) const {
  return synthetic_source(shape, tokens().value_or(usual_tokens), seed_);
}

std::vector<Preset> SourceOptions::shapes() const {
  const Preset base = model_.empty() ? Preset{"custom-shape", {.hidden = 2880, .experts = 128, .rule = {.top_k = 4}}}
                                     : find_preset(model_);
  std::vector<Preset> all;
  for (const int64_t hidden : values_of(hidden_, base.spec.hidden, max_hidden, "--hidden")) {
    for (const int64_t experts : values_of(experts_, base.spec.experts, max_experts, "--experts")) {
      for (const int64_t top_k : values_of(top_k_, base.spec.rule.top_k, max_top_k, "--top-k")) {
        Preset shape = base;
        shape.spec.hidden = static_cast<int>(hidden);
        shape.spec.experts = static_cast<int>(experts);
        shape.spec.rule.top_k = static_cast<int>(top_k);
        if (!model_.empty() && shape.spec != base.spec) shape.name += " reshaped";
        validate(shape.spec);
        if (all.size() == most_shapes) throw bad_input("that is over {} shapes: give shorter lists", most_shapes);
        all.push_back(std::move(shape));
      }
    }
  }
  return all;
}

}  // namespace routerlab::cli
