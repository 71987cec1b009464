// Resizes a picture as its rows arrive, holding only those that the filter spans.

#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/image/decoder.h"
#include "core/image/pacer.h"
#include "core/image/taps.h"

namespace kiln {

// Two passes, each of which rounds to bytes, so their order matters.
struct ImageResize {
  // Along a row, and from row to row.
  ResizeAxis across;
  ResizeAxis down;
  bool across_first = true;
  int channels = 0;

  // What Run() takes, as in ImageInfo.
  size_t ScratchBytes() const;
  int64_t Work() const;

  // Calls `source` once, to give its argument the picture's rows. `sink` gets the kept rows.
  absl::Status Run(absl::FunctionRef<absl::Status(RowSink)> source, RowSink sink,
                   ImagePacer& pacer) const;
};

}  // namespace kiln
