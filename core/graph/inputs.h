// The inputs that a manifest declares, and whether a request's tensors fit them.

#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "core/tensor/named.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln {

// The spec that `input` declares. A size of -1 becomes kUnknownSize.
absl::StatusOr<TensorSpec> DeclaredSpec(const v1::TensorInfo& input);

// For each of the manifest's inputs, its position in `sent`. Fails unless `sent` has exactly those
// inputs, with the declared types and sizes, within the declared bounds, and all axes that share a
// name have the same size.
absl::StatusOr<std::vector<int>> MatchInputs(const v1::Manifest& manifest, const NamedSpecs& sent);

}  // namespace kiln
