// Reads a manifest's text.

#pragma once

#include <cstddef>
#include <string_view>

#include "absl/status/statusor.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln {

inline constexpr std::string_view kManifestName = "model.pbtxt";
inline constexpr size_t kMaxManifestBytes = 4 << 20;

// Checks the syntax, the format's version and the record's name. Graph::Build() checks the rest.
absl::StatusOr<v1::Manifest> ParseManifest(std::string_view text);

}  // namespace kiln
