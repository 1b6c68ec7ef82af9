// Where a fixture's tokens go: by the FP64 formula, or as one of its recordings says.
#pragma once

#include "stages/layout/shapes.h"
#include "stages/stage.h"

namespace routerlab {

// Of the first `tokens`, read in bounded memory. `recording` may be empty. A token without an answer gets ids of -1.
// The first `rows_kept` hidden states are kept as `rows.dtype`, with zeros for what is not finite there.
RoutedTokens route_tokens(const ReadTokens& read, const RouterSpec& spec, int64_t tokens, const std::string& recording,
                          int64_t rows_kept, const RowFormat& rows);

// Returns what in a routing would break the next kernel. Ids out of range become -1, so that the other checks can go
// on. So do those of zero experts and shared experts, which are sent nowhere.
std::vector<std::string> settle_routing(RoutedTokens& routed, const RouterSpec& spec);

// The fixture's ids, and what engines make of them.
enum class Ids { routed, some_unrouted, repeated, skewed, all_unrouted };
// `size` rows, which wrap round those of `ids`.
Matrix batch_of_ids(const Matrix& ids, int64_t size, Ids kind, int experts);
// To end a sentence with: ", some ids -1".
std::string remark_on(Ids kind);

// Gives a fixture of some tokens, by their numbers.
using Recall = std::function<Fixture(std::span<const int64_t>)>;
// The fixture has the recording that the routing came from, if there is one.
Recall recall_from(ReadTokens read, std::string recording);
// For a trial that has only these tokens.
Recall recall_among(Recall all, std::span<const int64_t> tokens);

// Of --routing: "reference" or "recorded:NAME". Throws bad_input, also for a router whose experts have replicas.
std::string chosen_routing(const FixtureSource& source, const StageRequest& request);
// The NAME, or nothing.
std::string recording_in(const std::string& routing);
// Of --placement.
std::vector<Placement> chosen_placements(const StageRequest& request);

}  // namespace routerlab
