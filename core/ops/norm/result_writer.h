// Writes a norm's result a part at a time, in its own type, and past the caches if it is large.

#pragma once

#include <hwy/cache_control.h>

#include <cstdint>

#include "core/ops/norm/args.h"
#include "core/ops/simd/as_fp32.h"
#include "core/ops/simd/streaming.h"

namespace kiln::norm {

// Not thread-safe. Other threads may read the result once this is destroyed.
class ResultWriter {
 public:
  // A part has at most `capacity` elements.
  ResultWriter(const Args& args, int64_t capacity)
      : writer_(args.result, capacity, args.context.buffers), stream_(ShouldStream(args)) {}

  ~ResultWriter() {
    if (stream_) hwy::FlushStream();
  }

  // Stores the `count` elements that `fill(Output)` writes.
  template <typename Fill>
  void Write(int64_t offset, int64_t count, Fill fill) {
    writer_.Write(offset, count, [&](float* part) { fill(Output{part, stream_}); });
  }

 private:
  static bool ShouldStream(const Args& args) {
    const Tensor& input = args.diff_y == nullptr ? args.x : *args.diff_y;
    return args.result.dtype() == DType::kFp32 && args.result.buffer() != input.buffer() &&
           IsWorthStreaming(args.result.bytes().size());
  }

  Fp32Writer writer_;
  const bool stream_;
};

}  // namespace kiln::norm
