// Where a fixture's tokens go: by the FP64 formula, or as one of its recordings says.
#pragma once

#include "fixtures/fixture_file.h"
#include "stages/layout/shapes.h"

namespace routerlab {

// Of the first `tokens`, read in bounded memory. `recording` may be empty. A token without an answer gets ids of -1.
// The first `rows_kept` hidden states are kept as `rows.dtype`, with zeros for what is not finite there.
RoutedTokens route_tokens(const ReadTokens& read, const RouterSpec& spec, int64_t tokens, const std::string& recording,
                          int64_t rows_kept, const RowFormat& rows);

// Returns what in a routing would break the next kernel. Ids out of range become -1, so that the other checks can go
// on. So do those of zero experts and shared experts, which are sent nowhere.
std::vector<std::string> settle_routing(RoutedTokens& routed, const RouterSpec& spec);

}  // namespace routerlab
