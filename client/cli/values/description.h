// What a server says of its models, as the kiln command prints it on standard output.

#pragma once

#include <span>

#include "kiln/v1/models.pb.h"

namespace kiln {

// A table with a row for each.
void PrintSummaries(std::span<const v1::ModelSummary> models);

// With `plan`, each signature's steps take the place of the weights.
void PrintDescription(const v1::DescribeResponse& model, bool plan);

}  // namespace kiln
