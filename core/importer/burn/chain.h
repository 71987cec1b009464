// Drafts a model for a record that comes with no description: its layers, one after another.
// Thread-safe.

#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "core/importer/json_config.h"
#include "core/importer/manifest_writer.h"
#include "core/record/record.h"

namespace kiln {

// Returns a short description of the model. A layer that cannot read the output of those before it
// is left out, so that the rest loads. `config` is whatever the user saved beside the record.
// `example`, unless it is null, gives the names and sizes of the inputs and the output.
absl::StatusOr<std::string> WriteChain(const Record& record, const Config& config,
                                       const Record* example, ManifestWriter& writer);

}  // namespace kiln
