// From the paths given to --fixture to the files of a run.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace routerlab::cli {

// A folder stands for the .h5 and .hdf5 files directly in it. Each file is listed once.
std::vector<std::string> list_fixture_files(const std::vector<std::string>& paths);

// Text that sorts as people count: "layer2" before "layer10".
std::string numeric_sort_key(std::string_view text);

}  // namespace routerlab::cli
