// What surrounds the loading of one tier.
#pragma once

#include <filesystem>

#include "core/results/results.h"

namespace routerlab {

// Where the command was started. Call it before any tier has run.
void remember_working_folder();

// While it lives, relative paths mean what they do for the user, wherever an earlier tier has gone.
class Opening {
 public:
  Opening();
  ~Opening();
  Opening(const Opening&) = delete;
  Opening& operator=(const Opening&) = delete;

  // `own` holds the tier. Of the modules and libraries that it brought in, those in or below its folder count too.
  TierFiles files(const std::filesystem::path& own) const;
  // For a tier that the host found by itself.
  TierFiles files() const;

 private:
  std::filesystem::path earlier_folder_;
  std::vector<std::filesystem::path> earlier_libraries_;
};

TierFiles built_in_files();

}  // namespace routerlab
