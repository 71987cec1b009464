// What the kiln command does with the tensors that a server returned.

#pragma once

#include <filesystem>
#include <optional>
#include <ostream>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "kiln/v1/tensor.pb.h"

namespace kiln {

// Each checks every tensor's size before it writes anything.

// For each tensor, a line with its name, type and shape, then its values as JSON, a row a line.
absl::Status PrintOutputs(std::span<const v1::Tensor> outputs, std::ostream& out);

// Prints one JSON object that holds `members`, which are already JSON, the outputs by name, and
// `warnings`. An output has its type, its shape, and its data or, if SaveOutputs() has put that in
// `folder`, its file.
absl::Status PrintOutputsAsJson(std::string_view members, std::span<const v1::Tensor> outputs,
                                std::span<const std::string> warnings,
                                const std::optional<std::string>& folder, std::ostream& out);

// Writes each tensor to `folder`/NAME.npy, making the folder if need be. A "/", a "%" or a control
// character in a name is written as %XX. BF16, which NumPy lacks, is widened to FP32.
absl::Status SaveOutputs(std::span<const v1::Tensor> outputs, const std::filesystem::path& folder);

}  // namespace kiln
