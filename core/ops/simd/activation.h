// The activations on FP32, for their own ops and for the layers that they are fused into.
// Thread-safe.
//
// These are Highway kernels, since a NaN comes out of oneDNN's relu as 0 and of its exp as inf.

#pragma once

#include <cstdint>

namespace kiln {

struct Activation {
  // Numbered as v1::Activation::Kind is.
  enum Kind { kIdentity, kRelu, kLeakyRelu, kGelu, kGeluApproximate, kSilu, kTanh, kSigmoid };

  Kind kind = kIdentity;
  float slope = 0;
};

// `to` may be `from`.
void Activate(Activation activation, const float* from, float* to, int64_t count);

// The same for part of a tensor that may not be in the cache: it fetches what follows.
void ActivateAndFetch(Activation activation, const float* from, float* to, int64_t count);

// In place, on rows that lie `pitch` apart.
void ActivateTile(Activation activation, float* tile, int64_t rows, int64_t columns, int64_t pitch);

}  // namespace kiln
