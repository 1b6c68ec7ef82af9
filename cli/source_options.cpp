#include "cli/source_options.h"

#include <CLI/CLI.hpp>

#include "core/names.h"
#include "fixtures/synthesize.h"

namespace routerlab::cli {
namespace {

constexpr size_t most_shapes = 1000;

// A flag that is left out keeps the preset's value.
std::vector<int64_t> values_of(const std::string& list, int64_t preset_value, int64_t highest, const char* flag) {
  return list.empty() ? std::vector{preset_value} : parse_number_list(list, 1, highest, flag);
}

Fixture read_with_notes(const std::filesystem::path& path) {
  Fixture fixture = read_fixture(path);
  for (const std::string& note : fixture.notes) fmt::print(stderr, "note: {}\n", note);
  return fixture;
}

}  // namespace

void SourceOptions::add_shape_flags(CLI::App& app) {
  app.add_option("--model", model_, "A synthetic stand-in for this preset, such as gpt-oss-120b")->type_name("NAME");
  app.add_option("--hidden", hidden_, "Synthetic hidden sizes (default: the preset's, or 2880)")->type_name("LIST");
  app.add_option("--experts", experts_, "Synthetic numbers of experts (default: the preset's, or 128)")
      ->type_name("LIST");
  app.add_option("--top-k", top_k_, "Synthetic experts per token (default: the preset's, or 4)")->type_name("LIST");
  app.add_option("--tokens", tokens_, "How many tokens to synthesise, or to use of a fixture")
      ->check(CLI::Range(int64_t{1}, max_fixture_logits))
      ->type_name("N");
  app.add_option("--seed", seed_, "Of synthetic data (default: 0)")
      ->check(CLI::Range(int64_t{0}, INT64_MAX))
      ->type_name("N");
}

void SourceOptions::add_flags(CLI::App& app) {
  CLI::Option* fixture = app.add_option("--fixture", fixture_, "An HDF5 fixture (default: the shipped recording)");
  fixture->type_name("FILE")->check([](const std::string& path) { return path.empty() ? "the path is empty" : ""; });
  add_shape_flags(app);
  for (const char* flag : {"--model", "--hidden", "--experts", "--top-k"}) fixture->excludes(flag);
}

std::vector<std::function<Fixture()>> SourceOptions::fixtures(int64_t synthetic_tokens) const {
  if (!fixture_.empty()) return {[path = fixture_] { return read_with_notes(path); }};
  if (!has_shape()) {
    fmt::print(stderr, "note: no --fixture or --model was given, so the shipped real fixture is used\n");
    return {[] { return read_with_notes(shipped_fixture_path()); }};
  }
  const Preset base = model_.empty() ? Preset{"custom-shape", {.hidden = 2880, .experts = 128, .rule = {.top_k = 4}}}
                                     : find_preset(model_);
  std::vector<std::function<Fixture()>> makers;
  for (const int64_t hidden : values_of(hidden_, base.spec.hidden, max_hidden, "--hidden")) {
    for (const int64_t experts : values_of(experts_, base.spec.experts, max_experts, "--experts")) {
      for (const int64_t top_k : values_of(top_k_, base.spec.rule.top_k, max_top_k, "--top-k")) {
        Preset shape = base;
        shape.spec.hidden = static_cast<int>(hidden);
        shape.spec.experts = static_cast<int>(experts);
        shape.spec.rule.top_k = static_cast<int>(top_k);
        if (!model_.empty() && shape.spec != base.spec) shape.name += " reshaped";
        const int64_t count = tokens().value_or(synthetic_tokens);
        validate(shape.spec);
        require_fixture_size(count, hidden, experts);
        if (makers.size() == most_shapes) throw bad_input("that is over {} shapes: give shorter lists", most_shapes);
        makers.emplace_back([shape, count, seed = seed_] { return synthesize(shape, count, seed); });
      }
    }
  }
  return makers;
}

}  // namespace routerlab::cli
