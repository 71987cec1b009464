// What a JPEG's markers say that libjpeg does not tell before it decodes.

#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/image/orientation.h"

namespace kiln {

// Reads the markers before the first scan.
absl::StatusOr<ImageOrientation> ReadJpegOrientation(std::string_view file);

// Reads all of the first picture in `file`.
int64_t CountJpegScans(std::string_view file);

}  // namespace kiln
