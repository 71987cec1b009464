// The Open Inference Protocol's methods that carry tensors.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/call/route.h"

namespace kiln {

// A route's `decode` and `encode` for ModelInfer, and the `encode` for ModelStreamInfer.
absl::Status DecodeModelInfer(const absl::Cord& body, const Limits& limits, Route::Decoded decoded);
absl::Cord EncodeModelInfer(const Request& request, const Response& response);
absl::Cord EncodeModelStreamInfer(const Request& request, const Response& response);

// Kiln's names for the types are the protocol's.
absl::StatusOr<DType> ParseDatatype(std::string_view name);

// For a tensor's parameter that Kiln lacks. To ignore it would change the answer.
absl::Status RefuseParameter(std::string_view name);

// For an input that is not sent raw, and so may grow. Returns its size, and takes that from `room`,
// which begins as --max-request-bytes.
absl::StatusOr<size_t> TakeRoom(const TensorSpec& spec, size_t& room);

// The response's parameter `warnings`.
std::string JoinWarnings(const Response& response);

// The protocol's versions are text, and an empty one leaves the choice to the server.
absl::StatusOr<std::optional<int64_t>> ParseOptionalVersion(std::string_view text);

}  // namespace kiln
