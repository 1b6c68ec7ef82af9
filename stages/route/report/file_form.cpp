#include "stages/route/report/file_form.h"

#include "reports/files/file_json.h"
#include "stages/route/results.h"

namespace routerlab {
namespace {

void rename_in_differences(Json& json, const std::string& from, const std::string& to) {
  if (!json.is_structured()) return;
  for (Json& member : json) rename_in_differences(member, from, to);
  for (const char* name : {"difference", "from_main_case", "from_first_class"}) {
    for (const char* suffix : {"", "_differing"}) {
      if (!json.contains(name) || !json[name].contains(from + suffix)) continue;
      json[name][to + suffix] = json[name][from + suffix];
      json[name].erase(from + suffix);
    }
  }
}

void complete(Json& file) {
  for (Json* run : runs_in(file)) {
    if (file["format"] == profile_format) {
      (*run)["logits_dtype"] = run->value("logits_dtype", DType::fp32);
      continue;
    }
    for (Json* tier : items_of(*run, "tiers")) {
      tier->update(RouteDetails::of(Details::of(*tier)).packed().json());
      for (Json* one : items_of(*tier, "cases"))
        fill_in(*one, {{"max_logit_error", nullptr}, {"max_weight_error", nullptr}});
    }
  }
}

}  // namespace

void to_router_file(Json& file) {
  rename_in_differences(file, "values", "logits");
  complete(file);
}

void from_router_file(Json& file) {
  complete(file);
  rename_in_differences(file, "logits", "values");
}

}  // namespace routerlab
