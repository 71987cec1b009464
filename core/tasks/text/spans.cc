#include "core/tasks/text/spans.h"

#include <algorithm>

namespace kiln {

v1::TextSpan SpanCutter::Cut(size_t start, size_t end) {
  // A tokenizer that trims the spaces from offsets may leave a token's end before its start.
  v1::TextSpan span;
  span.set_text(text_.substr(start, end - std::min(start, end)));
  span.set_start_byte(start);
  span.set_end_byte(end);
  span.set_start(CharactersBefore(start));
  span.set_end(CharactersBefore(end));
  return span;
}

int32_t SpanCutter::CharactersBefore(size_t byte) {
  const auto [from, to] = std::minmax(byte, byte_);
  const int32_t between = CountCharacters(text_.substr(from, to - from));
  character_ += byte < byte_ ? -between : between;
  byte_ = byte;
  return character_;
}

int32_t CountCharacters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

size_t ReplyBytesOf(std::string_view text) {
  const auto is_control = [](unsigned char byte) { return byte < 0x20; };
  return 3 * text.size() + 4 * std::ranges::count_if(text, is_control);
}

}  // namespace kiln
