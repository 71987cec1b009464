// Copies rows between a tensor and a larger one that holds it, as batches and slices need.

#pragma once

#include <cstdint>

#include "core/engine/job.h"

namespace kiln {

// In each function, the part lies in the whole from `row` on along `axis`, and at the start of
// every other axis.
void PutRows(const Request::Input& part, int axis, int64_t row, Tensor& whole);
void PutRows(const Tensor& part, int axis, int64_t row, Tensor& whole);
void TakeRows(const Request::Input& whole, int axis, int64_t row, Tensor& part);
void TakeRows(const Tensor& whole, int axis, int64_t row, Tensor& part);

}  // namespace kiln
