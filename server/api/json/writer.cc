#include "server/api/json/writer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "utf8_validity.h"

namespace kiln {
namespace {

using Digits = std::array<char, 32>;

template <typename Number>
std::string_view DigitsOf(Number number, Digits& digits) {
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr};
}

template <std::floating_point Real>
std::string_view RealText(Real number, Digits& digits) {
  if (std::isnan(number)) return R"("NaN")";
  if (std::isinf(number)) return number > 0 ? R"("Infinity")" : R"("-Infinity")";
  const std::string_view text = DigitsOf(number, digits);
  if (std::ranges::any_of(text, [](char c) { return c == '.' || c == 'e'; })) return text;
  // Otherwise most parsers would read an integer, and -0 as 0.
  return {digits.data(), std::ranges::copy(std::string_view(".0"), &digits[text.size()]).out};
}

// `text` is valid UTF-8.
void AppendEscaped(std::string_view text, std::string& json) {
  const auto needs_escape = [](unsigned char c) { return c < ' ' || c == '"' || c == '\\'; };
  while (true) {
    const size_t plain = std::ranges::find_if(text, needs_escape) - text.begin();
    json.append(text.substr(0, plain));
    if (plain == text.size()) return;
    constexpr std::string_view kShort = "\"\\\b\f\n\r\t";
    if (const size_t index = kShort.find(text[plain]); index != std::string_view::npos) {
      json.append({'\\', "\"\\bfnrt"[index]});
    } else {
      absl::StrAppendFormat(&json, "\\u%04x", text[plain]);
    }
    text.remove_prefix(plain + 1);
  }
}

}  // namespace

void JsonWriter::StartValue() {
  constexpr size_t kPieceBytes = 64 << 10;
  if (piece_.size() >= kPieceBytes) {
    pieces_.Append(std::exchange(piece_, {}));
    piece_.reserve(kPieceBytes + kPieceBytes / 16);
  }
  if (std::exchange(needs_comma_, true)) piece_ += ',';
}

JsonWriter& JsonWriter::Begin(char bracket) {
  StartValue();
  piece_ += bracket;
  needs_comma_ = false;
  return *this;
}

JsonWriter& JsonWriter::End(char bracket) {
  piece_ += bracket;
  needs_comma_ = true;
  return *this;
}

JsonWriter& JsonWriter::Key(std::string_view name) {
  Value(name);
  piece_ += ':';
  needs_comma_ = false;
  return *this;
}

JsonWriter& JsonWriter::Raw(std::string_view json) {
  StartValue();
  piece_ += json;
  return *this;
}

JsonWriter& JsonWriter::Value(std::string_view text) {
  Raw("\"");
  while (true) {
    const size_t valid = utf8_range::SpanStructurallyValid(text);
    AppendEscaped(text.substr(0, valid), piece_);
    if (valid == text.size()) break;
    piece_ += "\ufffd";
    text.remove_prefix(valid + 1);
  }
  piece_ += '"';
  return *this;
}

JsonWriter& JsonWriter::Value(float number) {
  Digits digits;
  return Raw(RealText(number, digits));
}

JsonWriter& JsonWriter::Value(double number) {
  Digits digits;
  return Raw(RealText(number, digits));
}

JsonWriter& JsonWriter::Signed(int64_t number) {
  Digits digits;
  return Raw(DigitsOf(number, digits));
}

JsonWriter& JsonWriter::Unsigned(uint64_t number) {
  Digits digits;
  return Raw(DigitsOf(number, digits));
}

absl::Cord JsonWriter::Take() {
  pieces_.Append(std::exchange(piece_, {}));
  needs_comma_ = false;
  return std::exchange(pieces_, {});
}

}  // namespace kiln
