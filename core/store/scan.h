// What is in a model's folder at one moment.

#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "kiln/v1/models.pb.h"

namespace kiln {

struct Scan {
  struct Version {
    std::filesystem::path path;
    size_t stamp = 0;
    bool has_manifest = false;
  };

  static Scan Of(const std::filesystem::path& place);

  // Why the folder cannot be listed.
  absl::Status error;
  absl::StatusOr<v1::Pin> pin;
  std::map<int64_t, Version, std::greater<>> versions;
  // As DescribeMisnamedVersions() gives it.
  std::string misnamed;
  // It changes when anything above does.
  size_t stamp = 0;
};

}  // namespace kiln
