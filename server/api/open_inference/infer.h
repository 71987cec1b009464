// The Open Inference Protocol's methods that carry tensors.

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/call/route.h"

namespace kiln {

// A route's `decode` and `encode` for ModelInfer, and the `encode` for ModelStreamInfer.
absl::Status DecodeModelInfer(const absl::Cord& body, const Limits& limits, Route::Decoded decoded);
absl::Cord EncodeModelInfer(const Request& request, const Response& response);
absl::Cord EncodeModelStreamInfer(const Request& request, const Response& response);

// The protocol's versions are text, and an empty one leaves the choice to the server.
absl::StatusOr<std::optional<int64_t>> ParseOptionalVersion(std::string_view text);

}  // namespace kiln
