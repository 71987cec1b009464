// Which of an example's tensors a drafted chain reads, and which one it returns. Thread-safe.

#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/importer/burn/layers.h"
#include "core/record/record.h"

namespace kiln {

// It borrows the example's tensors.
struct ExampleRoles {
  // The float input, unless the chain begins with an embedding.
  const RecordTensor* x = nullptr;
  // Token ids, by name.
  std::vector<const RecordTensor*> ids;
  const RecordTensor* mask = nullptr;
  std::string output;
};

// `first` is the chain's first layer. Fails if neither names nor shapes tell input from output.
absl::StatusOr<ExampleRoles> FindExampleRoles(const Record& example, const Layer& first);

}  // namespace kiln
