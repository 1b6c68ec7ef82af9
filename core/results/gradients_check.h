// The check of a backward pass. A stage that chooses experts has it, and it is made only if it is named.
#pragma once

namespace routerlab::checks {
constexpr const char* gradients = "gradients";
}  // namespace routerlab::checks
