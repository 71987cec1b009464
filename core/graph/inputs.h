// The inputs that a manifest declares, and whether a request's tensors fit them.

#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "core/tensor/named.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln {

// The spec that `input` declares. A size of -1 becomes kUnknownSize.
absl::StatusOr<TensorSpec> DeclaredSpec(const v1::TensorInfo& input);

// Fails if `input` has a fallback that no request could fill.
absl::Status CheckFallback(const v1::Manifest& manifest, const v1::TensorInfo& input);

// Fails if the manifest ignores a name that is empty, or is an input's or an output's.
absl::Status CheckIgnoredInputs(const v1::Manifest& manifest);

bool IsIgnoredInput(const v1::Manifest& manifest, std::string_view name);

// Whether a tensor of type `sent` is to be widened to the type of `input`: INT32 for INT64.
bool NeedsWidening(const v1::TensorInfo& input, DType sent);

// For each of the manifest's inputs, its position in `sent`. Fails unless `sent` has exactly those
// inputs, with the declared types and sizes, within the declared bounds, and all axes that share a
// name have the same size.
absl::StatusOr<std::vector<int>> MatchInputs(const v1::Manifest& manifest, const NamedSpecs& sent);

}  // namespace kiln
