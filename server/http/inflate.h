// Decompresses a request's body.

#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "server/call/http_route.h"

namespace kiln {

// Whether the body is compressed. Fails for a Content-Encoding that Inflate() does not take.
absl::StatusOr<bool> IsCompressed(const HttpHeaders& headers);

// For gzip and deflate. `grown` is given the size of the result as that grows, and may stop it.
absl::StatusOr<absl::Cord> Inflate(const absl::Cord& compressed,
                                   absl::FunctionRef<absl::Status(size_t)> grown);

}  // namespace kiln
