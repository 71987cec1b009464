#include "client/cli/terminal/line_reader.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cli/terminal/paths.h"
#include "core/errors/quote.h"
#include "utf8_validity.h"

namespace kiln {
namespace {

constexpr size_t kLongestLine = 64 << 20;

// What is wrong with a line, or nothing.
std::string LineFault(std::string_view line) {
  if (line.starts_with("\xff\xfe") || line.starts_with("\xfe\xff")) {
    return "is UTF-16; save it as UTF-8";
  }
  if (line.starts_with("\xff\xd8\xff") || line.starts_with("\x89PNG")) {
    return "is the start of an image, where a text or a file's name should be; give an image's "
           "file as an argument, or /dev/stdin for one that is piped in";
  }
  if (absl::StrContains(line, '\0')) {
    return "has a NUL byte, as UTF-16 and binary files do; save it as UTF-8 text";
  }
  if (const size_t valid = utf8_range::SpanStructurallyValid(line); valid < line.size()) {
    return absl::StrCat("is not UTF-8 at ", Quoted(line.substr(valid, 12)), "; save it as UTF-8");
  }
  // Some programs end a line there and others do not, so the results might not line up.
  if (absl::StrContains(line, '\r')) {
    return "has a carriage return within it; end each line with LF or CRLF";
  }
  return "";
}

}  // namespace

absl::StatusOr<std::unique_ptr<LineReader>> LineReader::Open(const std::string& path) {
  const bool is_standard = path == "-";
  if (!is_standard) {
    ABSL_RETURN_IF_ERROR(CheckExists(path));
  }
  const std::string name = is_standard ? "standard input" : path;
  const int descriptor = is_standard ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot read " + name);
  std::unique_ptr<LineReader> reader(new LineReader(name, descriptor));
  if (struct stat file = {}; fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode)) {
    ABSL_RETURN_IF_ERROR(reader->CountLines());
  }
  return reader;
}

LineReader::~LineReader() { close(descriptor_); }

absl::Status LineReader::CountLines() {
  // A shell may have read a part of standard input already.
  const off_t start = lseek(descriptor_, 0, SEEK_CUR);
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<std::string> line, Next());
    if (!line) break;
  }
  total_ = std::exchange(returned_, 0);
  ended_ = false;
  if (lseek(descriptor_, start, SEEK_SET) >= 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot read " + name_);
}

absl::Status LineReader::ReadMore() {
  std::array<char, 1 << 16> block;
  const ssize_t count = read(descriptor_, block.data(), block.size());
  if (count < 0) return absl::ErrnoToStatus(errno, "cannot read " + name_);
  buffer_.erase(0, std::exchange(start_, 0)).append(block.data(), count);
  ended_ = count == 0;
  return absl::OkStatus();
}

absl::StatusOr<std::optional<std::string>> LineReader::Next() {
  size_t end = buffer_.find('\n', start_);
  while (end == std::string::npos && !ended_) {
    const size_t searched = buffer_.size() - start_;
    if (searched > kLongestLine) {
      return Fault(absl::StrCat("is longer than ", kLongestLine >> 20, " MiB"));
    }
    ABSL_RETURN_IF_ERROR(ReadMore());
    end = buffer_.find('\n', searched);
  }
  // Files that were joined have a byte order mark each.
  const std::string_view line =
      absl::StripPrefix(std::string_view(buffer_).substr(start_, end - start_), "\xef\xbb\xbf");
  start_ = end == std::string::npos ? buffer_.size() : end + 1;
  if (end == std::string::npos && line.empty()) return std::nullopt;
  std::string text(absl::StripSuffix(line, "\r"));
  if (const std::string fault = LineFault(text); !fault.empty()) return Fault(fault);
  ++returned_;
  return text;
}

bool LineReader::IsReady() const {
  pollfd input{.fd = descriptor_, .events = POLLIN};
  return ended_ || buffer_.find('\n', start_) != std::string::npos || poll(&input, 1, 0) != 0;
}

bool LineReader::IsTerminal() const { return isatty(descriptor_) != 0; }

absl::Status LineReader::Fault(std::string_view what) const {
  return absl::InvalidArgumentError(absl::StrCat("line ", returned_ + 1, " of ", name_, " ", what));
}

}  // namespace kiln
