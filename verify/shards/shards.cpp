#include "verify/shards/shards.h"

#include <algorithm>

#include "core/support/names.h"
#include "fixtures/fixture_file.h"
#include "verify/engine/stage_judge.h"
#include "verify/shards/chunks.h"

namespace routerlab {
namespace {

bool is_whole(const Shard& shard, const std::vector<VerifyRun>& runs) {
  if (shard.index < 1 || shard.index > shard.count || shard.count > max_shards) return false;
  if (runs.empty() || shard.tokens.size() != runs.size()) return false;
  for (size_t i = 0; i < runs.size(); ++i) {
    const int64_t chunk = runs[i].chunk_tokens;
    if (shard.tokens[i] < 1 || shard.tokens[i] > max_file_tokens) return false;
    if (chunk != 0 && (chunk < usual_chunk_tokens || chunk > max_file_tokens)) return false;
  }
  return std::ranges::equal(chunks_of(shard, runs), shard.chunks, {}, {}, [](const ChunkResult& chunk) {
    return ChunkRange{chunk.fixture, chunk.first_token, chunk.run.tokens};
  });
}

void require_shard(const ShardFile& file) {
  if (!file.results.shard)
    throw bad_input("{} is not a shard: give only the files that router-verify --shard wrote with --json", file.path);
  if (!is_whole(*file.results.shard, file.results.runs))
    throw bad_input("{} does not hold the chunks of its shard: run that shard again", file.path);
}

void require_same_run(const ShardFile& first, const ShardFile& other) {
  const auto require_same = [&](const std::string& what, const std::string& ours, const std::string& theirs) {
    if (ours == theirs) return;
    throw bad_input("{} and {} are shards of different runs: they differ in {} ('{}' and '{}')", first.path, other.path,
                    what, ours, theirs);
  };
  const Shard& ours = *first.results.shard;
  const Shard& theirs = *other.results.shard;
  require_same("the number of shards", std::to_string(ours.count), std::to_string(theirs.count));
  std::map<std::string, std::pair<std::string, std::string>> settings;
  for (const auto& [name, value] : ours.settings) settings[name].first = value;
  for (const auto& [name, value] : theirs.settings) settings[name].second = value;
  for (const auto& [name, both] : settings) require_same(name, both.first, both.second);
  require_same("the number of fixtures", std::to_string(ours.tokens.size()), std::to_string(theirs.tokens.size()));
  for (size_t i = 0; i < ours.tokens.size(); ++i) {
    require_same("a number of tokens", std::to_string(ours.tokens[i]), std::to_string(theirs.tokens[i]));
    require_same("a chunk's size", std::to_string(first.results.runs[i].chunk_tokens),
                 std::to_string(other.results.runs[i].chunk_tokens));
  }
}

// The command of the one run that the shards stand for.
std::string without_shard_flags(const std::string& command) {
  const std::vector<std::string> words = shell_words(command);
  std::vector<std::string> kept;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string flag = words[i].substr(0, words[i].find('=')).substr(words[i].starts_with("'") ? 1 : 0);
    if (flag != "--shard" && flag != "--json" && flag != "--markdown") {
      kept.push_back(words[i]);
    } else if (flag == words[i]) {
      ++i;
    }
  }
  return join(kept, " ");
}

// The report shows one machine, so it must say where there were others.
void gather_environments(const std::vector<ShardFile>& files, VerifyResults& merged) {
  std::map<std::string, std::map<std::string, std::vector<int64_t>>> shards_by_value;
  bool first = true;
  for (const ShardFile& file : files) {
    const Shard& shard = *file.results.shard;
    const Environment& environment = file.results.environment;
    if (shard.chunks.empty()) continue;  // it never looked for a GPU
    if (std::exchange(first, false)) merged.environment = environment;
    merged.environment.versions.insert(environment.versions.begin(), environment.versions.end());
    merged.environment.libraries.insert(environment.libraries.begin(), environment.libraries.end());
    shards_by_value["GPUs"][environment.gpu.empty() ? "none" : environment.gpu].push_back(shard.index);
    shards_by_value["CPUs"][environment.cpu].push_back(shard.index);
    for (const auto& [name, version] : environment.versions)
      shards_by_value["versions of " + name][version].push_back(shard.index);
  }
  for (const auto& [what, values] : shards_by_value) {
    if (values.size() < 2) continue;
    std::vector<std::string> parts;
    for (const auto& [value, shards] : values)
      parts.push_back(fmt::format("{} in {}", value, format_number_list(shards)));
    merged.warnings.push_back(fmt::format("The shards had different {}: {}.", what, join(parts, "; ")));
  }
}

void add_shard(VerifyResults& merged, const ShardFile& file, const StageJudge& judge) {
  for (const ChunkResult& chunk : file.results.shard->chunks) {
    VerifyRun& total = merged.runs[chunk.fixture];
    const FixtureSummary& fixture = file.results.runs[chunk.fixture].fixture;
    if (total.tokens == 0) total.fixture = fixture;
    if (total.fixture.hash != fixture.hash) {
      throw bad_input("{} changed between shards: its hash is {} in {}, and {} before that. Run the shards again",
                      fixture.name, fixture.hash, file.path, total.fixture.hash);
    }
    fold_chunk(total, chunk.run, judge);
  }
}

// A pass must be of one build.
void require_same_builds(const std::vector<ShardFile>& files, VerifyResults& merged) {
  std::map<std::string, std::pair<TierFiles, std::string>> seen;  // by tier, with a shard that had them
  for (const ShardFile& file : files) {
    for (const VerifyRun& run : file.results.runs) {
      for (const TierResult& tier : run.tiers) {
        auto& [known, where] = seen.try_emplace(tier.name, TierFiles{}, file.path).first->second;
        for (const std::string& changed : changed_files(known, tier.files)) {
          if (changed != built_in_file) {
            throw bad_input("{} and {} ran different builds of {}: {} changed between them. Run the shards again",
                            where, file.path, tier.name, changed);
          }
          add_once(merged.warnings, "The shards had different builds of routerlab.");
        }
        known.insert(tier.files.begin(), tier.files.end());
      }
    }
  }
}

}  // namespace

void withhold_passes(VerifyRun& run, int64_t wanted_tokens, std::string_view cause) {
  if (run.tokens == wanted_tokens) return;
  for (TierResult& tier : run.tiers) {
    if (tier.verdict != Verdict::pass) continue;
    tier.verdict = Verdict::skipped;
    tier.reason = fmt::format("{}, so only {} of {} were checked", cause, with_commas(run.tokens),
                              counted(wanted_tokens, "token"));
  }
}

Shard parse_shard(std::string_view text) {
  const std::vector<std::string> parts = split(text, '/');
  const int64_t index = parts.size() == 2 ? parse_integer(parts[0]).value_or(0) : 0;
  const int64_t count = parts.size() == 2 ? parse_integer(parts[1]).value_or(0) : 0;
  if (index < 1 || index > count || count > max_shards) {
    throw bad_input("--shard is '{}': write I/N, such as 3/8, with I from 1 to N, and N up to {}", text,
                    with_commas(max_shards));
  }
  return {.index = static_cast<int>(index), .count = static_cast<int>(count)};
}

std::vector<ChunkRange> chunks_of(const Shard& shard, const std::vector<VerifyRun>& runs) {
  const auto size_in = [&](size_t i) { return runs[i].chunk_tokens > 0 ? runs[i].chunk_tokens : shard.tokens[i]; };
  const auto count_in = [&](size_t i) { return (shard.tokens[i] + size_in(i) - 1) / size_in(i); };
  int64_t all = 0;
  for (size_t i = 0; i < runs.size(); ++i) all += count_in(i);
  // Rounding up gives shard 1 the first chunk, even where there are more shards than chunks.
  const auto end_of = [&](int64_t index) { return (all * index + shard.count - 1) / shard.count; };
  int64_t begin = end_of(shard.index - 1);
  int64_t end = end_of(shard.index);

  std::vector<ChunkRange> chunks;
  for (size_t i = 0; i < runs.size(); ++i) {
    for (int64_t chunk = std::max<int64_t>(begin, 0); chunk < std::min(end, count_in(i)); ++chunk) {
      const int64_t first = chunk * size_in(i);
      chunks.push_back({static_cast<int64_t>(i), first, std::min(size_in(i), shard.tokens[i] - first)});
    }
    begin -= count_in(i);
    end -= count_in(i);
  }
  return chunks;
}

VerifyResults merge_shards(std::vector<ShardFile> files) {
  if (files.empty()) throw bad_input("there are no shards to merge");
  for (const ShardFile& file : files) require_shard(file);
  const auto index_of = [](const ShardFile& file) { return file.results.shard.value().index; };
  std::ranges::stable_sort(files, {}, index_of);
  for (const ShardFile& file : files) require_same_run(files.front(), file);
  if (const auto twice = std::ranges::adjacent_find(files, {}, index_of); twice != files.end())
    throw bad_input("{} and {} are both shard {}: give each once", twice->path, (twice + 1)->path, index_of(*twice));

  const VerifyResults& first = files.front().results;
  VerifyResults merged{without_shard_flags(first.command), first.environment, {}, first.by_layer};
  for (const VerifyRun& run : first.runs)
    merged.runs.push_back(
        {.fixture = run.fixture, .chunk_tokens = run.chunk_tokens, .stage = run.stage, .details = run.details});
  require_same_builds(files, merged);
  gather_environments(files, merged);
  for (const ShardFile& file : files) add_shard(merged, file, judge_of(first.runs.front().stage));
  for (int index = 1; index <= first.shard->count; ++index) {
    if (!std::ranges::binary_search(files, index, {}, index_of)) merged.missing_shards.push_back(index);
  }
  for (size_t i = 0; i < merged.runs.size(); ++i)
    withhold_passes(merged.runs[i], first.shard->tokens[i], "a shard is missing");
  return merged;
}

}  // namespace routerlab
