#include "cli/export_options.h"

#include "core/files.h"
#include "reports/csv.h"
#include "reports/junit.h"
#include "reports/pictures.h"
#include "reports/results_json.h"

namespace routerlab::cli {

void ExportOptions::require_folder_usable() const {
  if (svg_folder.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(svg_folder, error);
  if (error) throw bad_input("cannot use {} as a folder for pictures: {}", svg_folder, error.message());
  require_writable(std::filesystem::path(svg_folder) / "picture.svg");
}

void ExportOptions::write(const std::string& results_json) const {
  if ((csv_path + junit_path + svg_folder).empty()) return;
  const auto write_all = [&](const auto& results) {
    if (!csv_path.empty()) write_text_file(csv_path, to_csv(results));
    if (!junit_path.empty()) write_text_file(junit_path, to_junit(results));
    if (svg_folder.empty()) return;
    const std::vector<Picture> pictures = pictures_of(results);
    for (const Picture& picture : pictures)
      write_text_file(std::filesystem::path(svg_folder) / picture.file_name, picture.svg);
    if (pictures.empty())
      fmt::print(stderr, "note: there is nothing to draw: that needs times, or a tier at two batch sizes\n");
  };
  std::visit(write_all, parse_results(results_json, "the results"));
}

}  // namespace routerlab::cli
