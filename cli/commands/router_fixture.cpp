#include "cli/delivery.h"
#include "cli/fixture_import.h"
#include "cli/main.h"
#include "cli/source_options.h"
#include "core/files.h"
#include "core/names.h"
#include "core/presets.h"
#include "core/progress.h"
#include "fixtures/export.h"
#include "fixtures/import_parts.h"
#include "reports/fixture_report.h"
#include "runtime/process.h"

namespace routerlab::cli {
namespace {

void print(const Document& document) {
  Delivery delivery;
  delivery.print(document);
  delivery.finish();
}

std::string describe_recording(const Outputs& outputs) {
  const Precision precision = Precision::of(outputs, outputs.declaration);
  std::vector<std::string> parts;
  if (outputs.logits) parts.push_back(name_of(precision.logits) + " logits");
  if (outputs.ids) parts.push_back("ids from " + name_of(precision.scores) + " scores");
  if (outputs.weights) parts.push_back(name_of(precision.weights) + " weights");
  return join(parts, ", ");
}

void describe(const FixtureFile& file) {
  const Fixture fixture = file.read(0, 0);
  Document document;
  add_fixture_summary(document, file.summary());
  Table attributes{{{"attribute"}, {"value", Content::prose}}, {}};
  for (const auto& [name, value] : fixture.provenance) attributes.rows.push_back({{name}, {value}});
  document.table(std::move(attributes));
  Table recordings{{{"recording"}, {"holds", Content::prose}}, {}};
  for (const Recording& recording : fixture.recordings) {
    recordings.rows.push_back({{"recorded:" + recording.name}, {describe_recording(recording.outputs)}});
  }
  document.table(std::move(recordings));
  document.list(fixture.notes);
  print(document);
}

void list_presets() {
  Table table{{{"preset"}, {"shape"}, {"rule", Content::prose}}, {}};
  for (const Preset& preset : presets())
    table.rows.push_back({{preset.name}, {describe_shape(preset.spec)}, {describe_rule(preset.spec)}});
  Document document;
  document.table(std::move(table));
  print(document);
}

void require_output(const std::string& path, const std::vector<std::string>& inputs) {
  if (path.empty()) throw bad_input("give the file to write: -o FILE");
  require_new_outputs({path}, inputs);
}

// These suffixes also cover a checkpoint's own files.
void require_fixture_output(const std::string& path, const std::vector<std::string>& inputs = {}) {
  for (const char* other : {".safetensors", ".npy", ".npz", ".pt", ".bin", ".json"}) {
    if (path.ends_with(other)) throw bad_input("a fixture is HDF5, not {}: give -o FILE.h5", other);
  }
  require_output(path, inputs);
}

void synthesize_file(const SourceOptions& source, const std::string& path) {
  if (!source.has_shape())
    throw bad_input("give --model NAME (synth --list shows them), or --hidden, --experts and --top-k");
  const auto shapes = source.sources(4096);
  if (shapes.size() > 1) throw bad_input("a file holds one shape: give one value each");
  require_fixture_output(path);
  const ReadTokens with_software = [read = shapes.front().open()](int64_t first, int64_t count) {
    Fixture piece = read(first, count);
    // The path is left out, so that the same seed gives the same file.
    piece.provenance["software"] = "router-fixture synth, routerlab " ROUTERLAB_VERSION;
    return piece;
  };
  write_fixture(shapes.front().outline.tokens, with_software, path);
  describe(FixtureFile(path));
}

void print_notes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) tell("note: {}", note);
}

void import_file(const ImportRequest& request, const std::string& path) {
  std::vector<std::string> inputs = request.files;
  inputs.insert(inputs.end(), {request.config, request.checkpoint});
  for (const auto& [part, text] : request.parts) inputs.push_back(file_of_part(text));
  require_fixture_output(path, inputs);
  print_notes(import_fixture(request, path));
  describe(FixtureFile(path));
}

void export_file(const std::string& input, const std::string& path) {
  for (const char* other : {".h5", ".hdf5", ".npy", ".npz", ".pt"}) {
    if (path.ends_with(other)) throw bad_input("export writes safetensors, not {}: give -o FILE.safetensors", other);
  }
  const FixtureFile file(input);
  require_output(path, {input});
  print_notes(file.notes());
  export_safetensors(file, path);
  fmt::print("Wrote {} to {}\n", counted(file.tokens(), "token"), path);
}

// The recorder reads its own flags.
ExitCode record(const std::vector<std::string>& flags) {
  Program program = python_module("routerlab.record");
  program.arguments.insert(program.arguments.end(), flags.begin(), flags.end());
  const std::string cause = replace_this_process(program);
  throw machine_unable(
      "recording needs Python, and {} cannot be started: {}. Install Python 3.10 or newer, or set "
      "ROUTERLAB_PYTHON; then run: python3 -m pip install torch transformers h5py",
      program.arguments.front(), cause);
}

}  // namespace
}  // namespace routerlab::cli

int main(int argc, char** argv) {
  using namespace routerlab;
  using namespace routerlab::cli;
  CLI::App app("Makes and describes fixtures: a router, and the hidden states that it was given.", "router-fixture");
  app.require_subcommand(1);

  CLI::App* recorder = app.add_subcommand("record", "Record a Hugging Face model's router (see record --help)");
  recorder->prefix_command()->set_help_flag();

  std::string input;
  std::string output;
  bool list = false;

  CLI::App* importer = app.add_subcommand("import", "Make a fixture from safetensors, .npy, .npz or .pt files");
  ImportRequest request;
  importer->add_option("-o,--output", output, "The fixture to write")->type_name("FILE");
  importer->add_flag("--list", list, "Show the files' tensors");
  add_import_flags(*importer, request);

  CLI::App* exporter = app.add_subcommand("export", "Write a fixture as safetensors");
  exporter->add_option("-o,--output", output, "The safetensors file to write")->type_name("FILE");

  CLI::App* synth = app.add_subcommand("synth", "Make a seeded synthetic stand-in");
  SourceOptions source;
  source.add_shape_flags(*synth);
  synth->add_option("-o,--output", output, "The fixture to write")->type_name("FILE");
  synth->add_flag("--list", list, "Show the presets");

  CLI::App* info = app.add_subcommand("info", "Describe a fixture");
  for (CLI::App* reader : {exporter, info}) {
    reader->add_option("file,--fixture", input, "The fixture (default: the shipped recording)")->type_name("FILE");
  }

  return run_command(app, argc, argv, [&](const std::string& /*command*/) {
    if (recorder->parsed()) return record({argv + 2, argv + argc});
    if (importer->parsed()) {
      list ? list_tensors(request) : import_file(request, output);
    } else if (synth->parsed()) {
      list ? list_presets() : synthesize_file(source, output);
    } else {
      if (input.empty()) input = shipped_fixture_path().string();
      info->parsed() ? describe(FixtureFile(input)) : export_file(input, output);
    }
    return ExitCode::ok;
  });
}
