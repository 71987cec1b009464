// Reads a request's JSON straight into what it describes, with no tree in between.

#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "server/call/route.h"

namespace kiln {

class JsonField;

// The value at the reader's position. It can be read once, by one of the methods that return a
// status, and only during the call that it was passed to. Errors name its place, as "input[2]".
class JsonValue {
 public:
  enum class Kind : uint8_t { kNull, kBool, kNumber, kString, kArray, kObject, kMalformed };
  using Visitor = absl::FunctionRef<absl::Status(JsonValue&)>;
  // The parser's state, which keeps its header out of this one.
  struct Cursor;

  explicit JsonValue(Cursor& cursor) : cursor_(cursor) {}

  Kind kind() const;

  absl::Status Read(bool& value);
  absl::Status Read(std::string& value);
  // An integer may be written as 3.0.
  absl::Status Read(int32_t& value);
  absl::Status Read(int64_t& value);
  absl::Status Read(uint64_t& value);
  // Also takes NaN, Infinity and -Infinity, bare as Python writes them, or as strings.
  absl::Status Read(double& value);
  template <typename T>
  absl::Status Read(std::optional<T>& value) {
    return Read(value.emplace());
  }

  // For an array.
  absl::Status ForEach(Visitor visit);

  // For an object. A field that is null counts as absent. One that is repeated is refused, and so
  // is one that neither list has.
  absl::Status ReadFields(std::initializer_list<JsonField> fields,
                          std::span<const JsonField> more = {});
  // Like ReadFields(), but skips the fields that are not listed.
  absl::Status PickFields(std::initializer_list<JsonField> fields);

  // Checks that the value is JSON, and drops it.
  absl::Status Skip();

  // "input[2]", or "the body".
  std::string Place() const;
  // An error that says what the value must be, as in "a string", and what it is.
  absl::Status MustBe(std::string_view expected) const;

 private:
  absl::Status ReadObject(std::span<const JsonField> own, std::span<const JsonField> more,
                          bool skip_others);

  Cursor& cursor_;
};

// A field of an object, and where its value goes: a variable that JsonValue::Read() takes, or a
// function of the JsonValue. It refers to that, and does not copy it.
class JsonField {
 public:
  enum Need : uint8_t {
    kOptional,
    kRequired,
    // Optional, and read after all the others, wherever it stands. An object has at most one.
    kLast,
  };

  template <typename Target>
  JsonField(std::string_view name, Target&& target, Need need = kOptional)
      : name_(name), need_(need), target_(&target), read_([](const void* erased, JsonValue& value) {
          auto& typed = *static_cast<std::remove_reference_t<Target>*>(const_cast<void*>(erased));
          if constexpr (std::is_invocable_v<Target, JsonValue&>) {
            return typed(value);
          } else {
            return value.Read(typed);
          }
        }) {}

  std::string_view name() const { return name_; }
  Need need() const { return need_; }
  absl::Status Read(JsonValue& value) const { return read_(target_, value); }

 private:
  std::string_view name_;
  Need need_;
  const void* target_;
  absl::Status (*read_)(const void*, JsonValue&);
};

// The target of a field that cannot change the answer.
inline constexpr auto kIgnoredField = [](JsonValue& value) { return value.Skip(); };

// Calls `visit` with the object that `text` must be. It first reserves the memory for parsing, and
// for one copy of every string.
absl::Status ReadJson(const absl::Cord& text, Reserve reserve, JsonValue::Visitor visit);

}  // namespace kiln
