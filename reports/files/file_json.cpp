#include "reports/files/file_json.h"

namespace routerlab {

std::string labelled_text(Json file, const std::string& format) {
  file["format"] = format;
  file["format_version"] = results_format_version;
  return json_text(file, 1) + "\n";
}

std::vector<Json*> items_of(Json& object, const char* list) {
  std::vector<Json*> items;
  if (!object.contains(list)) return items;
  for (Json& item : object[list]) items.push_back(&item);
  return items;
}

std::vector<Json*> runs_in(Json& file) {
  std::vector<Json*> runs = items_of(file, "runs");
  if (!file.contains("shard")) return runs;
  for (Json* chunk : items_of(file["shard"], "chunks")) runs.push_back(&chunk->at("run"));
  return runs;
}

void fill_in(Json& object, const Json& defaults) {
  for (const auto& [key, value] : defaults.items()) object.emplace(key, value);
}

}  // namespace routerlab
