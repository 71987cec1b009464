// What is in a model's folder at one moment, and which of its versions should therefore serve.

#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/runtime/repository.h"
#include "kiln/v1/models.pb.h"

namespace kiln {

struct Survey {
  struct Version {
    std::filesystem::path path;
    size_t stamp = 0;
    bool has_manifest = false;
  };

  static Survey Of(const std::filesystem::path& place);

  // Why the folder cannot be listed.
  absl::Status error;
  absl::StatusOr<v1::Pin> pin;
  std::map<int64_t, Version, std::greater<>> versions;
  // As DescribeMisnamedVersions() gives it.
  std::string misnamed;
  // It changes when anything above does.
  size_t stamp = 0;
};

// Fails if `version`, which has no manifest, would take over from one that has. Its copying may
// not have reached the manifest yet, and without one a model exposes its weights.
absl::Status CheckMayLackManifest(int64_t version, const Survey& survey,
                                  const Repository::Versions& before);

// What should follow `before`. It calls `load` for the versions that the pin asks for, unless they
// serve already and have not changed. Where one fails, what served before stays.
Repository::Versions Choose(const Survey& survey, const Repository::Versions& before,
                            absl::FunctionRef<absl::StatusOr<ModelHandle>(int64_t)> load);

}  // namespace kiln
