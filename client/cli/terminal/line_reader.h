// The lines of a UTF-8 file or pipe, one at a time.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace kiln {

// A line ends with LF, with CRLF or with the input, and loses its byte order mark. One that other
// programs would read differently is an error that gives its number. Not thread-safe.
class LineReader {
 public:
  // "-" is standard input. A regular file is read through once here, so that a bad line fails
  // before any work is done.
  static absl::StatusOr<std::unique_ptr<LineReader>> Open(const std::string& path);
  ~LineReader();

  // Nothing after the last line.
  absl::StatusOr<std::optional<std::string>> Next();

  // Whether Next() has something to read now. If not, it would wait for a pipe's writer.
  bool IsReady() const;

  // Whether someone types the lines.
  bool IsTerminal() const;

  // The number of lines, if the input is a regular file.
  std::optional<int64_t> total() const { return total_; }

 private:
  LineReader(std::string name, int descriptor) : name_(std::move(name)), descriptor_(descriptor) {}

  absl::Status CountLines();
  absl::Status ReadMore();
  // About the line that is being read.
  absl::Status Fault(std::string_view what) const;

  const std::string name_;
  const int descriptor_;
  // What has been read. Next() has returned what is before `start_`.
  std::string buffer_;
  size_t start_ = 0;
  bool ended_ = false;
  int64_t returned_ = 0;
  std::optional<int64_t> total_;
};

}  // namespace kiln
