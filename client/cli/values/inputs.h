// The NAME=VALUE arguments of the kiln command, as tensors.

#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/tensor/tensor.h"

namespace kiln {
namespace v1 {
class DescribeResponse;
class Tensor;
}  // namespace v1

struct InputArgument {
  std::string name;
  // From NAME:TYPE=VALUE.
  std::optional<DType> dtype;
  std::string value;
};

absl::StatusOr<InputArgument> ParseInputArgument(std::string_view argument);

// A JSON number or a rectangular array of them. A float type takes the nearest value that it has;
// a number that overflows it, or that an integer type does not have exactly, is refused.
absl::StatusOr<Tensor> ParseJsonTensor(std::string_view text, DType dtype);

// The argument's value: JSON, or a file or pipe that holds JSON or a .npy array.
//
// Without a type in the argument, JSON takes `usual_type()`, and a .npy file keeps its own, except
// that float64 becomes `usual_type()` if that is a float type. A warning is added if that rounds.
absl::StatusOr<Tensor> LoadInput(const InputArgument& argument,
                                 absl::FunctionRef<absl::StatusOr<DType>()> usual_type,
                                 std::vector<std::string>& warnings);

// The same for each NAME=VALUE of `texts`, where `usual_type` is told the name.
absl::StatusOr<std::vector<v1::Tensor>> LoadInputs(
    std::span<const std::string> texts,
    absl::FunctionRef<absl::StatusOr<DType>(std::string_view)> usual_type,
    std::vector<std::string>& warnings);

// The type of a model's input, in any signature, or FP32 if it has none of that name.
DType DeclaredInputType(const v1::DescribeResponse& model, std::string_view name);

// What a nlohmann::json exception says, without its identifier.
std::string JsonErrorMessage(std::string_view what);

}  // namespace kiln
