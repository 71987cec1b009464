// When a kernel should write its output past the caches. Thread-safe.
//
// An ordinary store first reads its cache line from memory, and a streaming one does not. A thread
// that has streamed must call hwy::FlushStream() before another reads the result.

#pragma once

#include <cstddef>

namespace kiln {

// Whether an output of this size, which lies over no input, would leave the last-level cache
// before it is read again, on a CPU that streams faster than it stores.
bool IsWorthStreaming(size_t bytes);

}  // namespace kiln
