#include "cli/fixture_import.h"

#include <CLI/CLI.hpp>
#include <climits>

#include "core/names.h"
#include "fixtures/formats/tensor_source.h"

namespace routerlab::cli {
namespace {

using Settings = ImportRequest::Settings;

std::string flag_of(std::string_view name) { return "--" + join(split(name, '_'), "-"); }

CLI::Option* add_setting(CLI::App& app, const std::string& name, Settings& settings, const std::string& help) {
  return app.add_option_function<std::string>(
      flag_of(name), [&settings, name](const std::string& value) { settings[name] = value; }, help);
}

// A repeatable NAME=VALUE. With no `names`, any is taken.
CLI::Option* add_pairs(CLI::App& app, const std::string& flag, Settings& settings,
                       const std::vector<std::string>& names, const std::string& help) {
  const auto add = [&settings, flag, names](const std::vector<std::string>& pairs) {
    for (const std::string& pair : pairs) {
      const size_t equals = pair.find('=');
      const bool is_bare = equals == std::string::npos;
      const std::string name = is_bare ? "" : join(split(lower_case(pair.substr(0, equals)), '-'), "_");
      if (names.empty() ? name.empty() : std::count(names.begin(), names.end(), name) == 0) {
        std::vector<std::string> shown = names;
        std::erase(shown, "");
        throw bad_input("{} cannot be '{}': give NAME=VALUE{}", flag, pair,
                        shown.empty() ? "" : ", where NAME is one of " + join(shown, ", "));
      }
      settings[name] = is_bare ? pair : pair.substr(equals + 1);
    }
  };
  return app.add_option_function<std::vector<std::string>>(flag, add, help)
      ->allow_extra_args(false)
      ->type_name("NAME=VALUE");
}

void add_tensor_flags(CLI::App& app, ImportRequest& request) {
  const std::string group = "Tensors (safetensors, .npy, .npz, .pt, or a checkpoint's folder)";
  std::vector<std::string> parts = {""};
  for (const ImportPart& part : import_parts) {
    add_setting(app, part.name, request.parts, part.meaning)->type_name("FILE[:NAME]")->group(group);
    parts.emplace_back(part.name);
  }
  app.add_option("--checkpoint", request.checkpoint, "Take the router of --layer, and the rule, from this model")
      ->type_name("FOLDER")
      ->group(group);
  app.add_option_function<int>(
         "--layer", [&](const int& layer) { request.layer = layer; }, "The router's layer")
      ->check(CLI::Range(0, INT_MAX).description(""))
      ->type_name("N")
      ->group(group);
  app.add_option_function<int>(
         "--layer-index", [&](const int& index) { request.layer_index = index; },
         "What to take of [tokens, layers, ...] (default: --layer)")
      ->check(CLI::Range(0, INT_MAX).description(""))
      ->type_name("N")
      ->group(group);
  add_pairs(app, "--dtype", request.dtypes, parts, "What raw bits or widened floats really are: bf16, fp16 or fp32")
      ->type_name("[PART=]TYPE")
      ->group(group);
  app.add_option("--leave-out", request.left_out, "A part that the model has, and the fixture is not to have")
      ->check(CLI::IsMember({"bias", "selection-bias", "expert-scale"}).description(""))
      ->allow_extra_args(false)
      ->type_name("bias|selection-bias|expert-scale")
      ->group(group);
  app.add_option("--weight-layout", request.weight_layout, "For a square weight")->type_name("EH|HE")->group(group);
}

void add_rule_flags(CLI::App& app, ImportRequest& request) {
  const std::string group = "Rule (flags win over a config or a preset)";
  CLI::Option* config =
      app.add_option("--config", request.config, "A Hugging Face config.json")->type_name("FILE")->group(group);
  app.add_option("--model,--preset", request.preset, "A preset, such as gpt-oss-120b")
      ->type_name("NAME")
      ->excludes(config)
      ->group(group);
  constexpr std::array<std::array<const char*, 3>, 7> settings = {
      {{"top_k", "N", "Experts per token"},
       {"scoring", "NAME", "softmax (default), sigmoid or sqrtsoftplus"},
       {"epsilon", "X", "Added to the sum when renormalising (default: 0)"},
       {"scale", "X", "Multiplies the weights (default: 1)"},
       {"groups", "N", "Groups of experts (default: 1)"},
       {"top_groups", "N", "Groups that are kept (default: 1)"},
       {"group_score", "NAME", "top2sum (default) or max"}}};
  for (const auto& [name, type, help] : settings)
    add_setting(app, name, request.rule, help)->type_name(type)->group(group);
  CLI::Option* renormalize = app.add_flag_callback(
                                    "--renormalize", [&] { request.rule["renormalize"] = "1"; },
                                    "The weights are divided by their sum (default)")
                                 ->group(group);
  app.add_flag_callback(
         "--no-renormalize", [&] { request.rule["renormalize"] = "0"; }, "The weights are the scores")
      ->excludes(renormalize)
      ->group(group);
}

void add_recording_flags(CLI::App& app, ImportRequest& request) {
  const std::string group = "Recorded outputs";
  app.add_option("--name", request.recording, "Makes them the tier recorded:NAME (default: imported)")
      ->type_name("NAME")
      ->group(group)
      ->check(
          [](const std::string& name) { return name.empty() || name == "." ? "that cannot name a recording" : ""; });
  add_pairs(app, "--declare", request.declaration,
            {"precision", "logits_precision", "scores_precision", "weights_precision", "rounds_before_bias",
             "tanh_sigmoid", "defers_scale", "shared_slots", "shared_weight", "takes_padding"},
            "How they were computed, such as logits_precision=bf16")
      ->group(group);
  app.add_option_function<std::string>(
         "--no-route", [&](const std::string& policy) { request.no_route = parse_name<NoRoute>(policy, "--no-route"); },
         "A row becomes padding if all its ids are -1 (default), if any is, or never")
      ->type_name("all|any|keep")
      ->group(group);
}

}  // namespace

void add_import_flags(CLI::App& app, ImportRequest& request) {
  app.add_option("files", request.files, "Dumps whose tensors are named as the flags below, or what export wrote")
      ->type_name("FILE");
  add_pairs(app, "--attribute", request.provenance, {},
            "Says where the data is from, such as model=NAME or license=NAME");
  add_tensor_flags(app, request);
  add_rule_flags(app, request);
  add_recording_flags(app, request);
}

void list_tensors(const ImportRequest& request) {
  if (request.files.empty()) throw bad_input("give the files whose tensors to list: import --list FILE");
  try {
    for (const std::string& file : request.files) {
      const formats::TensorSource source(file);
      for (const std::string& name : source.names()) {
        // An index knows only names, and its shards need not all be here.
        const std::string label = formats::tensor_label(file, name);
        if (source.is_sharded()) {
          fmt::print("{}\n", label);
        } else {
          const StoredArray array = source.at(name);
          fmt::print("{}  {} {}\n", label, name_of(array.element), shape_text(array.shape));
        }
      }
    }
  } catch (const Error& error) {
    throw Error(error.code(), one_line(error.what()));
  }
}

}  // namespace routerlab::cli
