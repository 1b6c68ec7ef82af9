// --csv, --junit and --svg: results for spreadsheets, CI systems and readers.
#pragma once

#include "cli/common/delivery.h"

namespace routerlab::cli {

struct ExportOptions {
  std::string csv_path;
  std::string junit_path;
  std::string svg_folder;

  // Before the run. The files are the caller's to check, with its others.
  void require_folder_usable() const;
  // From what --json would hold.
  void write(const std::string& results_json, Delivery& delivery) const;
};

// A template, so that only the files that already parse CLI11 do.
template <class App>
void add_export_flags(App& app, ExportOptions& options) {
  app.add_option("--csv", options.csv_path, "Write the results as one flat table")->type_name("FILE");
  app.add_option("--junit", options.junit_path, "Write the verdicts as JUnit XML")->type_name("FILE");
  app.add_option("--svg", options.svg_folder, "Draw the results into this folder")->type_name("FOLDER");
}

}  // namespace routerlab::cli
