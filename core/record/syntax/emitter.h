// Writes a tree as MessagePack or as JSON, the way that serde does.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/os/disk.h"

namespace kiln {

// Not thread-safe. The first failure sticks, and nothing reaches the sink after it.
class Emitter {
 public:
  explicit Emitter(ByteSink sink) : sink_(sink) {}
  virtual ~Emitter() = default;

  // In a map, Key() and a value alternate.
  virtual void OpenMap(size_t members) = 0;
  virtual void OpenList(size_t items) = 0;
  virtual void Close() = 0;
  virtual void Key(std::string_view key) = 0;

  virtual void Nil() = 0;
  virtual void UnitStruct() = 0;
  virtual void Text(std::string_view text) = 0;
  virtual void ByteString(std::string_view bytes) = 0;
  virtual void Number(bool value) = 0;
  virtual void Number(int64_t value) = 0;
  virtual void Number(uint64_t value) = 0;
  virtual void Number(float value) = 0;
  virtual void Number(double value) = 0;

  const absl::Status& status() const { return status_; }

  // Hands the sink what is still buffered.
  const absl::Status& Flush() {
    if (status_.ok()) status_ = sink_(buffer_);
    buffer_.clear();
    return status_;
  }

 protected:
  void Append(std::string_view bytes) {
    constexpr size_t kBufferBytes = 256 << 10;
    if (buffer_.size() + bytes.size() > kBufferBytes && !Flush().ok()) return;
    if (bytes.size() > kBufferBytes) {
      status_ = sink_(bytes);
    } else {
      buffer_ += bytes;
    }
  }

  void Fail(const absl::Status& status) { status_.Update(status); }

 private:
  ByteSink sink_;
  std::string buffer_;
  absl::Status status_;
};

// Lengths and whole numbers take their shortest form.
std::unique_ptr<Emitter> MessagePackEmitter(ByteSink sink);

// Indents each member of a map on a line of its own, but keeps a list of numbers on one line.
std::unique_ptr<Emitter> JsonEmitter(ByteSink sink);

}  // namespace kiln
