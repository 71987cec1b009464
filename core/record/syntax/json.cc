#include <istream>
#include <nlohmann/json.hpp>
#include <streambuf>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/record/syntax/parse.h"

namespace kiln {
namespace {

// Feeds nlohmann-json its text, and passes its events on.
class Reader : public std::streambuf {
 public:
  // Thrown through the parser, once the document has been told why.
  struct Stop {};

  Reader(TextSource source, Document& document) : source_(source), document_(document) {}

  bool null() { return document_.AddNil(); }
  bool boolean(bool value) { return document_.AddNumber(value); }
  bool number_unsigned(uint64_t value) {
    // The parser has read one character past the number.
    return Token().AddNumber(value) && (gptr()[-1] != ',' || TakeSmallNumbers());
  }
  bool number_integer(int64_t value) {
    return value < 0 ? Token().AddNumber(value) : number_unsigned(value);
  }
  bool number_float(double value, const std::string& /*text*/) { return Token().AddNumber(value); }
  bool string(const std::string& text) { return Token().AddText(text); }
  bool key(const std::string& text) { return string(text); }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }  // JSON has none.
  bool start_object(size_t /*size*/) { return document_.OpenMap(); }
  bool end_object() { return document_.Close(); }
  bool start_array(size_t /*size*/) { return document_.OpenList(); }
  bool end_array() { return document_.Close(); }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    if (at_end_) {
      return document_.Fail(absl::StrCat("the JSON is truncated: it ends after ", fed_,
                                         " bytes, in the middle of a value"));
    }
    // The library's message starts with a position that omits what TakeSmallNumbers() took, and
    // ends by quoting any amount of input.
    std::string_view cause = error.what();
    const size_t colon = cause.find(": ");
    cause.remove_prefix(colon < cause.find('\'') ? colon + 2 : cause.find(' ') + 1);
    cause = cause.substr(0, std::min<size_t>(cause.find("; last read"), 200));
    return document_.Fail(
        absl::StrCat("invalid JSON at byte ", fed_ - (egptr() - gptr()), ": ", Printable(cause)));
  }

 private:
  // The parser keeps all that it has read since the last string or number, to quote in an error.
  static constexpr size_t kMaxTokenBytes = 8 << 20;
  static constexpr size_t kStep = 64 << 10;

  Document& Token() {
    fed_at_token_ = fed_;
    return document_;
  }

  // Nearly all of a record is bytes written as numbers, on which the parser is several times slower
  // than this. Takes each one that a comma and another digit follow, so the parser still finds a
  // number where it expects one.
  bool TakeSmallNumbers() {
    if (!document_.packing()) return true;
    constexpr int kMaxDigits = 5;
    char* const end = egptr();
    const auto skip_space = [end](char* at) {
      while (at < end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) ++at;
      return at;
    };
    const auto is_digit = [end](const char* at) { return at < end && *at >= '0' && *at <= '9'; };
    char* start = skip_space(gptr());
    while (is_digit(start)) {
      uint64_t value = 0;
      char* at = start;
      while (is_digit(at) && at - start < kMaxDigits) value = value * 10 + (*at++ - '0');
      if (at == end || *at != ',' || (*start == '0' && at - start > 1)) break;
      at = skip_space(at + 1);
      if (!is_digit(at)) break;
      if (!document_.AddNumber(value)) return false;
      start = at;
    }
    setg(eback(), start, end);
    return true;
  }

  int_type underflow() override {
    if (fed_ - fed_at_token_ > kMaxTokenBytes) {
      document_.Fail("the JSON runs on for over 8 MiB without completing a string or a number");
      throw Stop();
    }
    if (piece_.empty()) {
      const absl::StatusOr<std::string_view> next = source_();
      if (!next.ok()) {
        document_.Fail(next.status());
        throw Stop();
      }
      piece_ = *next;
    }
    at_end_ = piece_.empty();
    if (at_end_) return traits_type::eof();
    const size_t count = std::min(piece_.size(), kStep);
    char* start = const_cast<char*>(piece_.data());
    setg(start, start, start + count);
    piece_.remove_prefix(count);
    fed_ += count;
    return traits_type::to_int_type(*start);
  }

  TextSource source_;
  Document& document_;
  std::string_view piece_;  // What the parser has not been given yet.
  bool at_end_ = false;
  size_t fed_ = 0;
  size_t fed_at_token_ = 0;
};

}  // namespace

absl::StatusOr<RecordNode> ParseJson(TextSource source, Document document) {
  Reader reader(source, document);
  std::istream stream(&reader);
  try {
    nlohmann::json::sax_parse(stream, &reader);
  } catch (const Reader::Stop&) {  // NOLINT(bugprone-empty-catch): the document has the cause.
  }
  return std::move(document).Finish();
}

absl::StatusOr<RecordNode> ParseJson(std::string_view text, Document document) {
  return ParseJson([&]() -> absl::StatusOr<std::string_view> { return std::exchange(text, {}); },
                   std::move(document));
}

absl::StatusOr<RecordNode> ParsePlainJson(std::string_view text, const RecordLimits& limits) {
  struct : Schema {
    Folded Fold(std::string_view /*path*/, size_t /*depth*/, std::span<Field> /*fields*/) override {
      return std::nullopt;
    }

    absl::Status Locate(std::string_view /*path*/, const absl::Status& status) const override {
      return status;
    }
  } schema;
  return ParseJson(text, Document(schema, limits));
}

std::string JsonString(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace kiln
