// A convolution with up to three spatial axes, or its transpose, as products with one matrix for
// each group. oneDNN's matmul runs them in fixed blocks, so a new size compiles nothing, where its
// convolution and deconvolution compile for each.

#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "core/ops/op.h"
#include "kiln/v1/fusion.pb.h"

namespace kiln::spatial {

// Tap k of the window at cell i lies on cell i * stride + k * dilation - before. Windows are the
// cells of y or, for a transposed convolution, of x.
struct PatchAxis {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  // Whether `before` is instead what makes the windows cover the axis evenly.
  bool same = false;

  // The padding of both ends together, under `same`.
  int64_t SamePadding(int64_t size) const;
};

// No size is 0.
struct PatchConv {
  bool transposed;
  bool channels_last;
  // With fewer than three spatial axes, the first are at their defaults.
  std::array<PatchAxis, 3> axes;
  int64_t groups;
  // The channels of one group.
  int64_t inputs;
  int64_t outputs;
  v1::Fusion fusion;

  int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
};

// Adds what the kernel holds and uses to `outline`, whose y is set. The sizes of x may be unknown.
void ReservePatchConv(const PatchConv& conv, const NamedSpecs& tensors, Outline& outline);

absl::StatusOr<std::unique_ptr<Kernel>> PreparePatchConv(const PatchConv& conv,
                                                         const NamedTensors& weights,
                                                         Context& context);

}  // namespace kiln::spatial
