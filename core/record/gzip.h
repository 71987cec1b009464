// Zips and unzips as a stream.

#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/os/disk.h"
#include "core/record/record.h"

struct z_stream_s;  // NOLINT(readability-identifier-naming): zlib's name.

namespace kiln {

// Not thread-safe.
class GzipReader {
 public:
  // `zipped` must outlive the reader.
  GzipReader(std::string_view zipped, const RecordLimits& limits);
  ~GzipReader();

  // Fills `target` with the next bytes and says how many there were: fewer only at the end. Fails
  // past `limits.bytes`, and as soon as the data has expanded more than a model's weights can.
  absl::StatusOr<size_t> Read(std::span<char> target);

 private:
  std::unique_ptr<z_stream_s> stream_;
  std::string_view zipped_;
  RecordLimits limits_;
  size_t read_ = 0;
  size_t written_ = 0;
  bool at_member_end_ = false;
};

// Gives `content` to `sink`, gzipped.
absl::Status Gzip(ByteSource content, ByteSink sink);

}  // namespace kiln
