// A manifest's example: inputs, and the outputs expected of them, by name. Thread-safe.

#pragma once

#include "absl/status/statusor.h"
#include "core/record/record.h"
#include "core/tensor/named.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln {

// The example's inputs, under the manifest's names. Fails unless `example` has every input that
// has no fallback, at least one output (all of them, for a draft), and no name that the manifest
// lacks. A graph must have been built from `manifest`.
absl::StatusOr<NamedTensors> ExampleInputs(const Record& example, const v1::Manifest& manifest);

// Compares `outputs`, which the manifest's graph gave for those inputs, with the ones in `example`.
// The tolerance follows the coarsest type that the graph computes in.
absl::Status CheckExampleOutputs(const Record& example, const v1::Manifest& manifest,
                                 const NamedTensors& outputs);

// `example`, with `outputs` in place of those that it expects.
absl::StatusOr<Record> WithExampleOutputs(const Record& example, const v1::Manifest& manifest,
                                          const NamedTensors& outputs);

}  // namespace kiln
