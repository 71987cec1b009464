// What burnpack and safetensors share: a header of extents, then the data that they point into.

#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/record/builder.h"
#include "core/record/formats/burn_types.h"
#include "core/record/input.h"
#include "core/record/syntax/document.h"

namespace kiln {

// Not thread-safe.
class DataSection {
 public:
  explicit DataSection(RecordBuilder& builder) : builder_(builder) {}

  // Takes a tensor's `shape` and `data_offsets` from its fields in the header.
  absl::Status Describe(std::string_view path, BurnType type, std::span<Field> fields,
                        std::string id = "");

  // Where the last tensor ends, and how many bytes the tensors have between them.
  uint64_t size() const { return size_; }
  uint64_t tensor_bytes() const { return tensor_bytes_; }

  // Adds the tensors to the builder in the order of their data, which they must not share. `data`
  // must end where the last one does.
  absl::Status AddTensors(const Bytes& data);

 private:
  struct Extent {
    std::string path;
    std::string id;
    BurnType type;
    Shape shape;
    uint64_t start;
    uint64_t end;
  };

  RecordBuilder& builder_;
  std::deque<Extent> extents_;
  uint64_t size_ = 0;
  uint64_t tensor_bytes_ = 0;
};

absl::Status CheckHeaderSize(uint64_t size);

template <typename T>
std::string LittleEndian(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// The `size` bytes of header at `start`, which must be within the content.
absl::StatusOr<std::string_view> GetHeader(const Bytes& content, size_t start, uint64_t size);

}  // namespace kiln
