// nlohmann-json reads CBOR too, but it recurses without bound on nested chunks of a string, with no
// callback that could stop it, so a small file would overflow the stack.

#include "core/record/syntax/cbor.h"

#include <bit>
#include <cstdint>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/record/syntax/parse.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

class Parser {
 public:
  Parser(std::string_view content, Document& document) : rest_(content), document_(document) {}

  size_t remaining() const { return rest_.size(); }

  // Recurses no deeper than the document allows.
  bool Value() {
    if (rest_.empty()) return Truncated();
    const auto first = static_cast<uint8_t>(Take(1)[0]);
    const auto type = static_cast<CborType>(first >> 5);
    const uint8_t detail = first & 31;
    const bool is_container = type == CborType::kList || type == CborType::kMap;
    if (detail == kUntilBreak && is_container) return Container(type, std::nullopt);
    if (detail > 27) return Unexpected(first);

    uint64_t argument = detail;
    if (detail >= 24) {
      const size_t width = size_t{1} << (detail - 24);
      if (width > rest_.size()) return Truncated();
      argument = 0;
      for (const char byte : Take(width)) argument = argument << 8 | static_cast<uint8_t>(byte);
    }
    if (is_container) return Container(type, argument);
    switch (type) {
      case CborType::kUnsigned:
        return document_.AddNumber(argument);
      case CborType::kNegative:
        if (!std::in_range<int64_t>(argument)) return Unexpected(first);
        return document_.AddNumber(-1 - static_cast<int64_t>(argument));
      case CborType::kText:
        return argument <= rest_.size() ? document_.AddText(Take(argument)) : Truncated();
      default:
        return Simple(first, argument);
    }
  }

 private:
  static constexpr uint8_t kUntilBreak = 31;
  static constexpr char kBreak = '\xff';

  bool Container(CborType type, std::optional<uint64_t> count) {
    const bool is_map = type == CborType::kMap;
    if (!(is_map ? document_.OpenMap() : document_.OpenList())) return false;
    for (uint64_t i = 0; count.has_value() ? i < *count : !rest_.starts_with(kBreak); ++i) {
      if (!Value() || (is_map && !Value())) return false;
    }
    if (!count.has_value()) Take(1);
    return document_.Close();
  }

  bool Simple(uint8_t first, uint64_t bits) {
    switch (first) {
      case kCborFalse:
      case kCborTrue:
        return document_.AddNumber(first == kCborTrue);
      case kCborNull:
        return document_.AddNil();
      case kCborFp16:
        return document_.AddNumber(LoadElement(DType::kFp16, reinterpret_cast<std::byte*>(&bits)));
      case kCborFp32:
        return document_.AddNumber(double{std::bit_cast<float>(static_cast<uint32_t>(bits))});
      case kCborFp64:
        return document_.AddNumber(std::bit_cast<double>(bits));
      default:
        return Unexpected(first);
    }
  }

  std::string_view Take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  bool Truncated() { return document_.Fail("the header is truncated in the middle of a value"); }

  bool Unexpected(uint8_t first) {
    return document_.Fail(absl::StrCat("the header has a CBOR value of kind 0x",
                                       absl::Hex(first, absl::kZeroPad2), ", which no record has"));
  }

  std::string_view rest_;
  Document& document_;
};

}  // namespace

absl::StatusOr<RecordNode> ParseCbor(std::string_view content, Document document) {
  Parser parser(content, document);
  if (parser.Value() && parser.remaining() > 0) {
    document.Fail(absl::StrCat(parser.remaining(), " bytes follow the end of the header"));
  }
  return std::move(document).Finish();
}

void CborWriter::Head(CborType type, uint64_t argument) {
  const int major = static_cast<int>(type) << 5;
  if (argument < 24) {
    bytes_ += static_cast<char>(major | argument);
    return;
  }
  const unsigned width = std::bit_ceil((static_cast<unsigned>(std::bit_width(argument)) + 7) / 8);
  bytes_ += static_cast<char>(major | (24 + std::countr_zero(width)));
  BigEndian(argument, width);
}

void CborWriter::Text(std::string_view text) {
  Head(CborType::kText, text.size());
  bytes_ += text;
}

void CborWriter::Int(int64_t value) {
  value < 0 ? Head(CborType::kNegative, -1 - value) : Head(CborType::kUnsigned, value);
}

void CborWriter::Bool(bool value) { bytes_ += static_cast<char>(value ? kCborTrue : kCborFalse); }

void CborWriter::Float(double value) {
  bytes_ += static_cast<char>(kCborFp64);
  BigEndian(std::bit_cast<uint64_t>(value), sizeof value);
}

void CborWriter::BigEndian(uint64_t value, size_t width) {
  while (width-- > 0) bytes_ += static_cast<char>(value >> (8 * width));
}

}  // namespace kiln
