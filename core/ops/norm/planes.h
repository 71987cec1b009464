// Normalizes x [N, C, ...], where each channel of each sample is a contiguous plane: group_norm,
// instance_norm and channels-first batch_norm.
//
// This runs on arithmetic.h. oneDNN needs a primitive for each size of plane, so every new length
// would compile one; its group norm's backward pass is reference code; and its FP32 sums lose every
// digit over a million elements with a large mean.

#pragma once

#include <cstdint>

#include "core/ops/norm/args.h"
#include "core/ops/norm/signature.h"

namespace kiln::norm {

Scratch PlaneScratch(const Attributes& norm, const TensorSpec& x, int64_t channels);

// With statistics [N, groups].
void NormalizeGroups(const Args& args, int64_t groups);

// With statistics [C].
void NormalizeChannels(const Args& args);

}  // namespace kiln::norm
