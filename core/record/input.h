// Brings a file's bytes into memory that the process owns, and unzips them.

#pragma once

#include <cstddef>
#include <cstring>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "core/record/record.h"

namespace kiln {

// Shared, read-only bytes.
struct Bytes {
  static Bytes CopyOf(std::string_view content);

  std::string_view view() const { return {reinterpret_cast<const char*>(data.get()), size}; }

  // Shares `part`, which must lie within view().
  Bytes Share(std::string_view part) const {
    return {Buffer(data, data.get() + (part.data() - view().data())), part.size()};
  }

  Buffer data;
  size_t size = 0;
};

// The T at the start of `bytes`, which must be long enough. Kiln runs on little-endian CPUs only.
template <typename T>
T LoadLittleEndian(std::string_view bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

// An open regular file. Thread-safe.
class InputFile {
 public:
  static absl::StatusOr<InputFile> Open(const std::filesystem::path& path);

  InputFile(InputFile&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), size_(other.size_) {}
  ~InputFile();

  // When it was opened.
  size_t size() const { return size_; }

  // Fills `target`. Fails if the file has shrunk since it was opened.
  absl::Status Read(size_t offset, std::span<char> target) const;

  absl::StatusOr<Bytes> ReadAll() const;

 private:
  explicit InputFile(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
  size_t size_ = 0;
};

// Stops at `limits.bytes`, and as soon as the data has expanded more than a model's weights can.
absl::StatusOr<Bytes> Gunzip(std::string_view zipped, const RecordLimits& limits);

// Whatever the start of a gzip expands to, up to `size` bytes.
std::string GunzipHead(std::string_view zipped, size_t size);

}  // namespace kiln
