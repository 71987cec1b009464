// NumPy's .npy files, to and from bytes.

#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/tensor/tensor.h"

namespace kiln {

// Whether `file` starts as a .npy file or a .npz archive does.
bool IsNumpyFile(std::string_view file);

// The array in `file`, row-major and little-endian however it was saved. Reads format versions 1
// to 3, and ml_dtypes' bfloat16. Any other content is INVALID_ARGUMENT. Allocates no more than the
// file's size.
absl::StatusOr<Tensor> ParseNpy(std::string_view file);

// What comes before the data in the file of such a tensor. NumPy has no BF16: convert that first.
std::string NpyHeader(const TensorSpec& spec);

}  // namespace kiln
