// The server's resource limits. Each is set by the flag named beside it.

#pragma once

#include <algorithm>
#include <cstddef>

#include "absl/time/time.h"
#include "core/ops/op.h"
#include "core/record/record.h"

namespace kiln {

struct Limits {
  // The defaults for a process that may use `memory` bytes.
  explicit Limits(size_t memory)
      : memory_bytes(memory),
        request_bytes(std::min<size_t>(256 << 20, memory / 8)),
        output_bytes(request_bytes),
        admitted_bytes(memory / 3),
        idle_buffer_bytes(std::min<size_t>(256 << 20, memory / 16)),
        primitive_cache_bytes(std::min<size_t>(64 << 20, memory / 16)),
        module_cache_bytes(memory / 16) {
    record.bytes = memory / 2;
  }

  size_t memory_bytes;                                  // --max-memory-bytes
  size_t request_bytes;                                 // --max-request-bytes
  size_t output_bytes;                                  // --max-output-bytes
  size_t admitted_requests = 1024;                      // --max-admitted-requests
  size_t admitted_bytes;                                // --max-admitted-bytes
  int model_share = 75;                                 // --max-model-share, in percent
  size_t look_ahead_bytes = 512 << 10;                  // --look-ahead-bytes
  size_t idle_buffer_bytes;                             // --idle-buffer-bytes
  size_t primitive_cache_bytes;                         // --primitive-cache-bytes
  size_t module_cache_bytes;                            // --module-cache-bytes
  int batch_size = 32;                                  // --max-batch-size
  int batch_tokens = 1024;                              // --max-batch-tokens
  int request_texts = 2048;                             // --max-request-texts
  int64_t image_pixels = 1 << 27;                       // --max-image-pixels
  absl::Duration batch_time = absl::Milliseconds(100);  // --max-batch-time
  absl::Duration run_time = absl::Minutes(10);          // --max-run-time
  OpLimits op;                                          // --max-normalized-length
  // --max-rank, which bounds requests too; --max-record-tensors; --max-record-nesting; and
  // --max-model-bytes, for all the models together.
  RecordLimits record;
  bool no_passes = false;  // --no-passes
  bool check = false;      // --check, which checks stored versions as strictly as uploads.
};

}  // namespace kiln
