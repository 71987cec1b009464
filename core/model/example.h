// A manifest's example: inputs, and the outputs expected of them, by name. Thread-safe.

#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "core/model/signatures.h"
#include "core/record/record.h"
#include "core/tensor/named.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln {

// A signature that an example covers, and the example's inputs to it.
struct ExampleRun {
  const CompiledGraph* graph;
  NamedTensors inputs;
};

// One for each signature of which `example` has an output and all the inputs that have no fallback.
// Fails unless they give every output that it has, and it has at least one (all, for a draft), and
// no name that the manifest lacks.
absl::StatusOr<std::vector<ExampleRun>> ExampleRuns(const Record& example,
                                                    const Signatures& signatures);

// Compares `outputs`, which one of those runs gave, with the ones in `example`.
// The tolerance follows the coarsest type that the graph computes in.
absl::Status CheckExampleOutputs(const Record& example, const v1::Manifest& manifest,
                                 const NamedTensors& outputs);

// `example`, with `outputs` in place of those that it expects.
absl::StatusOr<Record> WithExampleOutputs(const Record& example, const v1::Manifest& manifest,
                                          const NamedTensors& outputs);

}  // namespace kiln
