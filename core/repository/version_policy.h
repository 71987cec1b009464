// Which of the versions in a model's folder should serve. Thread-safe.

#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/repository/repository.h"
#include "core/store/scan.h"

namespace kiln {

// Fails if `version`, which has no manifest, would take over from one that has. The version may be
// half copied, with its manifest yet to come, and a model without a manifest exposes its weights.
absl::Status CheckMayLackManifest(int64_t version, const Scan& scan,
                                  const Repository::Versions& before);

// Fails if `model` could not be imported whole, and so lacks the graph, the text or the images of a
// version that it would replace.
absl::Status CheckLosesNothing(const Model& model, int64_t version,
                               const Repository::Versions& before);

// The versions that should replace `before`. Calls `load` for each version that the pin asks for,
// unless it is already serving and unchanged. If a load fails, the versions that served before
// stay.
Repository::Versions Choose(const Scan& scan, const Repository::Versions& before,
                            absl::FunctionRef<absl::StatusOr<ModelHandle>(int64_t)> load);

}  // namespace kiln
