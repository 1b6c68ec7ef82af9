#include "verify/engine/saved_failure.h"

#include <algorithm>

#include "core/model/options.h"
#include "core/support/content_hash.h"
#include "core/support/names.h"
#include "runtime/client/ranks/team.h"
#include "runtime/protocol/tier_name.h"

namespace routerlab {
namespace {

// Named by its contents, so that the same failure in another tier, shard or run takes no more room.
std::filesystem::path path_for(const Fixture& evidence, const std::string& folder, const std::string& found_by) {
  ContentHash hash;
  hash.add(summarize(evidence).hash);
  for (const auto& [name, value] : evidence.provenance) hash.add(value);  // which may name data that it does not hold
  for (const Recording& recording : evidence.recordings)
    hash.add(recording.name).add(recording.outputs.logits).add(recording.outputs.ids).add(recording.outputs.weights);
  return std::filesystem::path(folder) / fmt::format("{}-{}.h5", found_by, hash.hex().substr(0, 8));
}

ReplayFlags with_run_flags(ReplayFlags flags, const Subject& subject, const Fixture& evidence) {
  const VerifySettings& settings = subject.settings;
  if (settings.step || &subject.stage != known_stages().front())
    flags.emplace_back("stage", settings.step.value_or(subject.stage.name));
  if (subject.result.device == Device::recording) return flags;
  std::ranges::copy(subject.judge.replay_flags(settings, evidence), std::back_inserter(flags));
  if (settings.launch.row_stride > 0) flags.emplace_back("row-stride", std::to_string(settings.launch.row_stride));
  if (settings.require_invariant && subject.result.batch_invariant == false)
    flags.emplace_back("require-invariant", "");
  if (settings.strict) flags.emplace_back("strict", "");
  if (!settings.launch.pdl) flags.emplace_back("no-pdl", "");
  return flags;
}

std::string shell_command(const std::string& tier, const std::string& path, const ReplayFlags& flags) {
  std::string command = fmt::format("router-verify --fixture {} --tiers {}", shell_quoted(path), shell_quoted(tier));
  if (const RankTeam* team = rank_team())
    command = fmt::format("torchrun --nproc-per-node {} --no-python {}", team->size(), command);
  for (const auto& [name, value] : flags) command += " --" + name + (value.empty() ? "" : " " + shell_quoted(value));
  return command;
}

// No other process can run a function that was handed to routerlab.verify.
std::string python_call(const std::string& tier, const std::string& path, const ReplayFlags& flags) {
  std::vector<std::string> members;
  for (const TierLink& link : parse_tier_name(tier).links) {
    const bool is_function = parse_tier_name(link.text).has_callers_function();
    members.push_back(is_function ? link.text.substr(link.text.find(':') + 1)
                                  : '"' + (link.step.empty() ? "" : link.step + "=") + link.text + '"');
  }
  const std::string tiers = members.size() == 1 ? members.front() : fmt::format("[({})]", join(members, ", "));
  std::string call = fmt::format("routerlab.verify({}, \"{}\"", tiers, path);
  for (auto [name, value] : flags) {
    std::ranges::replace(name, '-', '_');
    call += name == "no_pdl" ? ", pdl=False" : fmt::format(", {}={}", name, value.empty() ? "True" : '"' + value + '"');
  }
  return call + ")";
}

// One id for every image token, and one for the rest. Absent without an image bias.
Matrix image_marks(const Fixture& fixture) {
  if (!fixture.router.image_bias) return {};
  const RoutingRule& rule = fixture.router.rule;
  Matrix marks = fixture.tokens.token_ids;
  for (int64_t token = 0; token < marks.rows(); ++token) {
    int32_t& id = marks.row<int32_t>(token)[0];
    id = rule.image_token_first - (is_image_token(rule, id) ? 0 : 1);
  }
  return marks;
}

}  // namespace

void save_failure(Subject& subject, Fixture evidence, const ReplayFlags& flags, Fault& fault) {
  if (!evidence.provenance.emplace(saved_failure_attribute, fault.found_by).second) return;
  // Token ids spell out the user's text, so no more of them is kept than the router reads.
  if (!evidence.router.hash_table) evidence.tokens.token_ids = image_marks(evidence);
  const std::string& folder = subject.settings.failure_folder;
  const std::filesystem::path path = path_for(evidence, folder, fault.found_by);
  try {
    std::error_code ignored;  // writing the file says what is wrong
    std::filesystem::create_directories(folder, ignored);
    write_fixture(evidence, path);
  } catch (const Error& error) {
    return add_once(
        subject.result.notes,
        fmt::format("A failure could not be saved in {}, the folder of --save-failures: {}.", folder, error.what()));
  }
  const std::string& tier = subject.result.name;
  const bool in_caller = subject.result.device != Device::recording && parse_tier_name(tier).has_callers_function();
  fault.saved = path.string();
  fault.replay = (in_caller ? python_call : shell_command)(tier, fault.saved, with_run_flags(flags, subject, evidence));
}

}  // namespace routerlab
