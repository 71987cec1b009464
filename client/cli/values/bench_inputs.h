// The inputs that `kiln bench` makes up for a model.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kiln/v1/models.pb.h"

namespace kiln {

// `given`, and a tensor for each other input that `model` needs or that `sizes` names. The
// inputs are those of the first signature that has `outputs`, and takes what is given and sized.
//
// A size that the model leaves open comes from `sizes`, each of which is AXIS=N or INPUT=N,N,...;
// or from a given tensor's axis of the same name. Otherwise it is 1 for the batch, and `length` for
// the rest. The batch is the axis named "batch", or a first axis that has no name.
absl::StatusOr<std::vector<v1::Tensor>> MakeBenchInputs(const v1::DescribeResponse& model,
                                                        std::vector<v1::Tensor> given,
                                                        const std::vector<std::string>& sizes,
                                                        const std::vector<std::string>& outputs,
                                                        int64_t length);

}  // namespace kiln
