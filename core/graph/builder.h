// Checks a manifest against its record, and makes a graph of it.

#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "core/graph/manifest.h"
#include "core/record/record.h"

namespace kiln {

// What loading a model may use.
struct LoadOptions {
  OpLimits op_limits;
  // `record_limits.bytes` bounds the whole model: the record, and the weights packed from it.
  RecordLimits record_limits;
  // More memory that the load would be given if it failed for lack of it. A pass that is optional
  // counts on this too, so that what it does is the same either way.
  size_t spare_bytes = 0;
  // Whether the passes rewrite the graph.
  bool passes = true;
  // Whether to refuse an ambiguous manifest. If false, ambiguity is only a warning, so that
  // versions that are already stored keep loading.
  bool strict = false;
  // The precision of a Hugging Face folder that is imported as it loads.
  DType import_precision = DType::kFp32;
  // Whether only a graph may serve. No weights are then exposed, whatever a manifest says, and a
  // folder that cannot be imported fails to load.
  bool import_only = false;
};

// The graph has the nodes as they are written, except that ops made of others are expanded.
// `record` is null if the manifest names none.
absl::StatusOr<Graph> BuildGraph(const v1::Manifest& manifest, const ManifestLines& lines,
                                 const Record* record, const LoadOptions& options,
                                 std::vector<Warning>& warnings);

}  // namespace kiln
