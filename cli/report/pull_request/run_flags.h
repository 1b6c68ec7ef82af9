// The flags of router-verify and router-profile, as router-report pr takes them and passes them on. They are read
// from those commands' own definitions, so a new flag needs no change here.
#pragma once

#include "cli/profile/profile_flags.h"
#include "cli/verify/verify_flags.h"

namespace routerlab::cli {

using Words = std::vector<std::string>;

class RunFlags {
 public:
  // Adds each that `command` lacks.
  void add_to(CLI::App& command);

  // In the order of the help.
  std::vector<std::string> names() const;
  bool has(const std::string& name) const;
  // Its last value, or nothing.
  std::string value(const std::string& name) const;
  void set(const std::string& name, const std::string& value);
  void erase(const std::string& name);

  Words all_words() const;
  Words shared_words() const;
  Words profile_words() const;
  // Without those of `own_runs`.
  Words verify_words() const;
  // Flags of router-verify, such as --sweep, that take the place of the fixture, and so need a run of their own.
  std::vector<std::string> own_runs() const;
  // That flag, and all the others that can go with it.
  Words own_run_words(const std::string& name) const;

  // As the commands will read them. Each throws what its command would.
  VerifyOptions verify_options() const;
  ProfileOptions profile_options() const;

 private:
  struct Flag {
    std::string name;
    bool for_verify = false, for_profile = false;
    std::vector<std::string> excludes;
    bool given = false;
    Words values;  // none for a flag that takes none

    bool needs_own_run() const;
  };

  Words words_of(const std::function<bool(const Flag&)>& wanted) const;
  Flag& flag(const std::string& name);

  std::vector<Flag> flags_;
};

}  // namespace routerlab::cli
