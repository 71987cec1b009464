// Which versions of a model serve: the file `pin` in its folder, which holds "all" or their
// numbers.

#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/os/disk.h"
#include "kiln/v1/models.pb.h"

namespace kiln {

inline constexpr std::string_view kPinName = "pin";

absl::Status CheckPin(const v1::Pin& pin);

// The pin of the model whose folder is `place`, or the default pin if there is no such file.
absl::StatusOr<v1::Pin> ReadPin(const std::filesystem::path& place);

// Atomically and durably. The default pin is written by removing the file.
absl::Status WritePin(const v1::Pin& pin, const std::filesystem::path& place, Disk& disk);

}  // namespace kiln
