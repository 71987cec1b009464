// Describes parts of a text.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "kiln/v1/text.pb.h"

namespace kiln {

// Not thread-safe. It borrows the text, which is UTF-8. It counts characters from the latest part,
// so a walk through the text takes linear time.
class SpanCutter {
 public:
  explicit SpanCutter(std::string_view text) : text_(text) {}

  // `start` and `end` count bytes, and lie between characters.
  v1::TextSpan Cut(size_t start, size_t end);

 private:
  int32_t CharactersBefore(size_t byte);

  const std::string_view text_;
  size_t byte_ = 0;
  int32_t character_ = 0;
};

// The number of code points in UTF-8.
int32_t CountCharacters(std::string_view text);

// The memory that a reply takes for `text`: in its message, and then escaped for JSON.
size_t ReplyBytesOf(std::string_view text);

}  // namespace kiln
