// As much of CBOR (RFC 8949) as a burnpack header uses.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace kiln {

// The top three bits of a value's first byte.
enum class CborType : uint8_t { kUnsigned = 0, kNegative = 1, kText = 3, kList = 4, kMap = 5 };

// Whole first bytes.
inline constexpr uint8_t kCborFalse = 0xf4;
inline constexpr uint8_t kCborTrue = 0xf5;
inline constexpr uint8_t kCborNull = 0xf6;
inline constexpr uint8_t kCborFp16 = 0xf9;
inline constexpr uint8_t kCborFp32 = 0xfa;
inline constexpr uint8_t kCborFp64 = 0xfb;

// Not thread-safe. Lengths and whole numbers take their shortest form, as they do from Burn.
class CborWriter {
 public:
  void Map(size_t members) { Head(CborType::kMap, members); }
  void List(size_t items) { Head(CborType::kList, items); }
  void Unsigned(uint64_t value) { Head(CborType::kUnsigned, value); }
  void Int(int64_t value);
  void Float(double value);
  void Bool(bool value);
  void Text(std::string_view text);

  const std::string& bytes() const { return bytes_; }

 private:
  void Head(CborType type, uint64_t argument);
  void BigEndian(uint64_t value, size_t width);

  std::string bytes_;
};

}  // namespace kiln
