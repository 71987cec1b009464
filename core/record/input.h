// Brings a file's bytes into memory that the process owns.

#pragma once

#include <cstddef>
#include <cstring>
#include <filesystem>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "core/tensor/tensor.h"

namespace kiln {

// Shared, read-only bytes.
struct Bytes {
  // Uninitialized. Throws std::bad_alloc, as `new` does.
  static Bytes Allocate(size_t size);

  // For whoever allocated the bytes to fill them.
  std::span<char> room() const { return {reinterpret_cast<char*>(data.get()), size}; }

  std::string_view view() const { return {reinterpret_cast<const char*>(data.get()), size}; }

  // Shares `part`, which must lie within view().
  Bytes Share(std::string_view part) const {
    return {Buffer(data, data.get() + (part.data() - view().data())), part.size()};
  }

  Buffer data;
  size_t size = 0;
};

inline std::string_view ViewOf(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()};
}

// The T at the start of `bytes`, which must be long enough. Kiln runs on little-endian CPUs only.
template <typename T>
T LoadLittleEndian(std::string_view bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);  // NOLINT(*-stringview-data-usage): not text.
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

 private:
  explicit InputFile(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
  size_t size_ = 0;
};

}  // namespace kiln
