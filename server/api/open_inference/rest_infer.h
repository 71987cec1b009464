// The Open Inference Protocol's inference over REST, with Triton's binary tensors.

#pragma once

#include "absl/status/status.h"
#include "server/call/http_route.h"

namespace kiln {

// A route's `decode`. It also sets the encoder, since the request says which outputs are binary.
absl::Status DecodeRestInfer(const absl::Cord& body, const Limits& limits, Route::Decoded decoded);

}  // namespace kiln
