// Lets a kernel that knows one layout and one type serve an op in all of them, and does whatever of
// a fusion the kernel cannot. Each such step is a pass over the whole tensor, and the common steps
// of a planned FP32 graph need none.

#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "core/ops/conv/window_loops.h"
#include "core/ops/op.h"
#include "kiln/v1/fusion.pb.h"

namespace kiln {

// Nothing for an activation that is no rectifier.
std::optional<Rectifier> RectifierOf(const v1::Activation& activation);

struct Adaptation {
  // The layout of the op's tensors, and that of the kernel's.
  bool channels_last = false;
  bool kernel_channels_last = true;
  // The type in which the kernel takes x. Its residual and y are FP32, and may be one buffer.
  DType kernel_input = DType::kFp32;
  // What is left for the adapter to do. The kernel gets the residual unless this has it. The
  // precision is the one that the op asked for, of which the adapter warns if the CPU lacks it.
  v1::Fusion fusion = {};

  // A bound on what the adapter allocates. The specs must have passed CheckedBytes().
  size_t ScratchBytes(const TensorSpec& x, const TensorSpec& y, bool residual) const;
};

// `kernel` is never run for an empty y.
std::unique_ptr<Kernel> Adapted(std::unique_ptr<Kernel> kernel, Adaptation adaptation);

}  // namespace kiln
