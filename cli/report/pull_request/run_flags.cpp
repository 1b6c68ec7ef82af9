#include "cli/report/pull_request/run_flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>

namespace routerlab::cli {
namespace {

template <class Options>
Options parsed(Words words, void (*add_flags)(CLI::App&, Options&)) {
  CLI::App app;
  Options options;
  add_flags(app, options);
  std::ranges::reverse(words);  // as CLI11 wants them
  app.parse(std::move(words));
  return options;
}

}  // namespace

bool RunFlags::Flag::needs_own_run() const { return !for_profile && std::ranges::count(excludes, "--fixture") > 0; }

void RunFlags::add_to(CLI::App& command) {
  CLI::App verify, profile;
  VerifyOptions verify_options;
  ProfileOptions profile_options;
  add_verify_flags(verify, verify_options);
  add_profile_flags(profile, profile_options);
  for (const CLI::App* source : {&verify, &profile}) {
    for (const CLI::Option* option : source->get_options()) {
      const std::string name = option->get_name();
      if (std::ranges::count(flags_, name, &Flag::name) > 0) continue;
      Flag& added = flags_.emplace_back(Flag{name, source == &verify, profile.get_option_no_throw(name) != nullptr});
      for (const CLI::Option* other : option->get_excludes()) added.excludes.push_back(other->get_name());
      if (command.get_option_no_throw(name) != nullptr) continue;
      const auto keep = [this, name](const Words& values) {
        flag(name).given = true;
        flag(name).values = values;
      };
      const int most = option->get_items_expected_max();
      CLI::Option* mirror =
          most == 0   ? command.add_flag_callback(name, [keep] { keep({}); })
          : most == 1 ? command.add_option_function<std::string>(name, [keep](const std::string& one) { keep({one}); })
                      : command.add_option_function<Words>(name, keep);
      mirror->type_name(option->get_type_name());
      mirror->description(option->get_description());
      mirror->group(fmt::format("Without files, for {}", !added.for_profile ? "router-verify of the candidate"
                                                         : added.for_verify ? "both commands"
                                                                            : "router-profile"));
    }
  }
}

RunFlags::Flag& RunFlags::flag(const std::string& name) { return *std::ranges::find(flags_, name, &Flag::name); }

std::vector<std::string> RunFlags::names() const {
  std::vector<std::string> given;
  for (const Flag& one : flags_) {
    if (one.given) given.push_back(one.name);
  }
  return given;
}

bool RunFlags::has(const std::string& name) const { return std::ranges::count(names(), name) > 0; }

std::string RunFlags::value(const std::string& name) const {
  const Words words = words_of([&](const Flag& one) { return one.name == name; });
  return words.size() < 2 ? "" : words.back();
}

void RunFlags::set(const std::string& name, const std::string& value) {
  flag(name).given = true;
  flag(name).values = {value};
}

void RunFlags::erase(const std::string& name) { flag(name).given = false; }

Words RunFlags::words_of(const std::function<bool(const Flag&)>& wanted) const {
  Words words;
  for (const Flag& one : flags_) {
    if (!one.given || !wanted(one)) continue;
    if (one.values.empty()) words.push_back(one.name);
    for (const std::string& value : one.values) words.insert(words.end(), {one.name, value});
  }
  return words;
}

Words RunFlags::all_words() const {
  return words_of([](const Flag& /*one*/) { return true; });
}

Words RunFlags::shared_words() const {
  return words_of([](const Flag& one) { return one.for_verify && one.for_profile; });
}

Words RunFlags::profile_words() const { return words_of(&Flag::for_profile); }

Words RunFlags::verify_words() const {
  return words_of([](const Flag& one) { return one.for_verify && !one.needs_own_run(); });
}

std::vector<std::string> RunFlags::own_runs() const {
  std::vector<std::string> found;
  for (const Flag& one : flags_) {
    if (one.given && one.needs_own_run()) found.push_back(one.name);
  }
  return found;
}

Words RunFlags::own_run_words(const std::string& name) const {
  return words_of([&](const Flag& one) {
    return one.name == name || (one.for_verify && !one.needs_own_run() && std::ranges::count(one.excludes, name) == 0);
  });
}

VerifyOptions RunFlags::verify_options() const { return parsed(verify_words(), add_verify_flags); }

ProfileOptions RunFlags::profile_options() const { return parsed(profile_words(), add_profile_flags); }

}  // namespace routerlab::cli
