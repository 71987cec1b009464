// A manifest's example: inputs, and the outputs expected of them, by name. Thread-safe.

#pragma once

#include "absl/status/statusor.h"
#include "core/record/record.h"
#include "core/tensor/named.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln {

// The names are the manifest's. Fails unless `example` has every input, at least one output (all of
// them, for a draft) and nothing else.
absl::StatusOr<NamedTensors> ExampleInputs(const Record& example, const v1::Manifest& manifest);

// Compares what the graph of `manifest` made of those inputs with what `example` expects. The
// tolerance follows the coarsest type that the graph computes in.
absl::Status CheckExampleOutputs(const Record& example, const v1::Manifest& manifest,
                                 const NamedTensors& outputs);

// `example`, with `outputs` in place of those that it expects.
absl::StatusOr<Record> WithExampleOutputs(const Record& example, const v1::Manifest& manifest,
                                          const NamedTensors& outputs);

}  // namespace kiln
