#include "cli/common/export_options.h"

#include "core/support/files.h"
#include "core/support/progress.h"
#include "reports/files/csv.h"
#include "reports/files/junit.h"
#include "reports/files/pictures.h"
#include "reports/files/results_json.h"

namespace routerlab::cli {

void ExportOptions::require_folder_usable() const {
  if (svg_folder.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(svg_folder, error);
  if (error) throw bad_input("cannot use {} as a folder for pictures: {}", svg_folder, error.message());
  require_new_outputs({std::filesystem::path(svg_folder) / "picture.svg"});
}

void ExportOptions::write(const std::string& results_json, Delivery& delivery) const {
  if ((csv_path + junit_path + svg_folder).empty()) return;
  const auto write_all = [&](const auto& results) {
    delivery.file(csv_path, [&] { return to_csv(results); });
    delivery.file(junit_path, [&] { return to_junit(results); });
    if (svg_folder.empty()) return;
    const std::vector<Picture> pictures = pictures_of(results);
    for (const Picture& picture : pictures)
      delivery.file(std::filesystem::path(svg_folder) / picture.file_name, [&] { return picture.svg; });
    if (pictures.empty()) tell("note: there is nothing to draw: that needs times, or a tier at two batch sizes");
  };
  delivery.attempt([&] { std::visit(write_all, parse_results(results_json, "the results")); });
}

}  // namespace routerlab::cli
