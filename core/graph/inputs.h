// The inputs that a manifest declares, and whether a request's tensors fit them.

#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "core/tensor/named.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln {

// Its -1s become kUnknownSize.
absl::StatusOr<TensorSpec> DeclaredSpec(const v1::TensorInfo& input);

// For each of the manifest's inputs, its position in `sent`. Fails unless `sent` has exactly those
// inputs, with their types and sizes, and one size for all the axes of a name.
absl::StatusOr<std::vector<int>> MatchInputs(const v1::Manifest& manifest, const NamedSpecs& sent);

}  // namespace kiln
