// Which of the versions in a model's folder should serve. Thread-safe.

#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/repository/repository.h"
#include "core/store/scan.h"

namespace kiln {

// Fails if `version`, which has no manifest, would take over from one that has. Its copying may
// not have reached the manifest yet, and without one a model exposes its weights.
absl::Status CheckMayLackManifest(int64_t version, const Scan& scan,
                                  const Repository::Versions& before);

// What should follow `before`. It calls `load` for the versions that the pin asks for, unless they
// serve already and have not changed. Where one fails, what served before stays.
Repository::Versions Choose(const Scan& scan, const Repository::Versions& before,
                            absl::FunctionRef<absl::StatusOr<ModelHandle>(int64_t)> load);

}  // namespace kiln
