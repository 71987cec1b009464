// The parts of a model's graph that run alone.

#pragma once

#include <vector>

#include "kiln/v1/models.pb.h"

namespace kiln {

// In the order in which the server tries them on a request. There is always a first.
std::vector<v1::DescribeResponse::Signature> SignaturesOf(const v1::DescribeResponse& model);

}  // namespace kiln
