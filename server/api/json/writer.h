// Writes a reply's JSON.

#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/cord.h"

namespace kiln {

// Not thread-safe. It places the commas, and its caller pairs the brackets. Whatever the values
// are, the result is valid JSON.
class JsonWriter {
 public:
  JsonWriter& BeginObject() { return Begin('{'); }
  JsonWriter& EndObject() { return End('}'); }
  JsonWriter& BeginArray() { return Begin('['); }
  JsonWriter& EndArray() { return End(']'); }
  JsonWriter& Key(std::string_view name);

  // A byte that is not UTF-8 becomes U+FFFD.
  JsonWriter& Value(std::string_view text);
  // In the fewest digits that read back as the same value. JSON has no number for NaN, Infinity or
  // -Infinity, so those are strings, as in protobuf's JSON.
  JsonWriter& Value(float number);
  JsonWriter& Value(double number);
  template <std::integral Integer>
  JsonWriter& Value(Integer number) {
    if constexpr (std::same_as<Integer, bool>) {
      return Raw(number ? "true" : "false");
    } else if constexpr (std::signed_integral<Integer>) {
      return Signed(number);
    } else {
      return Unsigned(number);
    }
  }
  JsonWriter& Null() { return Raw("null"); }
  // `json` is one whole value.
  JsonWriter& Raw(std::string_view json);

  template <typename T>
  JsonWriter& Field(std::string_view name, const T& value) {
    return Key(name).Value(value);
  }

  template <typename Range>
  JsonWriter& List(const Range& values) {
    BeginArray();
    for (const auto& value : values) Value(value);
    return EndArray();
  }

  // Leaves the writer empty.
  absl::Cord Take();

 private:
  JsonWriter& Begin(char bracket);
  JsonWriter& End(char bracket);
  JsonWriter& Signed(int64_t number);
  JsonWriter& Unsigned(uint64_t number);
  void StartValue();

  // The text is kept in pieces, so that a large reply is never copied to make it longer.
  absl::Cord pieces_;
  std::string piece_;
  bool needs_comma_ = false;
};

}  // namespace kiln
