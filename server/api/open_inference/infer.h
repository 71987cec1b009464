// The Open Inference Protocol's methods that carry tensors.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/call/route.h"

namespace kiln {

std::span<const Method> OpenInferenceMethods();

// The protocol's versions are text, and an empty one leaves the choice to the server.
absl::StatusOr<std::optional<int64_t>> ParseOptionalVersion(std::string_view text);

}  // namespace kiln
