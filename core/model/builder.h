// Checks a manifest against its record, and makes a network of it.

#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "core/model/graph.h"
#include "core/model/manifest.h"
#include "core/model/network.h"
#include "core/record/record.h"

namespace kiln {

// The network has the nodes as they are written, except that multi_head_attention and
// transformer_encoder are expanded. `record` is null if the manifest names none.
absl::StatusOr<Network> BuildNetwork(const v1::Manifest& manifest, const ManifestLines& lines,
                                     const Record* record, const LoadOptions& options,
                                     std::vector<Warning>& warnings);

}  // namespace kiln
