#include <msgpack/unpack.hpp>
// These two need the declarations above.
#include <msgpack/null_visitor.hpp>
#include <msgpack/parse.hpp>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/record/syntax/parse.h"

namespace kiln {
namespace {

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): the parser is a template.
class Visitor : public msgpack::null_visitor {
 public:
  Visitor(const Bytes& content, Document& document) : content_(content), document_(document) {}

  bool visit_nil() { return document_.AddNil(); }
  bool visit_boolean(bool value) { return document_.AddNumber(value); }
  bool visit_positive_integer(uint64_t value) { return document_.AddNumber(value); }
  bool visit_negative_integer(int64_t value) {  // Called for any value with a signed marker.
    return value < 0 ? document_.AddNumber(value) : visit_positive_integer(value);
  }
  bool visit_float32(float value) { return document_.AddNumber(value); }
  bool visit_float64(double value) { return document_.AddNumber(value); }
  bool visit_str(const char* data, uint32_t size) { return document_.AddText({data, size}); }
  bool visit_bin(const char* data, uint32_t size) {
    return document_.AddBytes(
        content_.Share(size == 0 ? content_.view().substr(0, 0) : std::string_view(data, size)));
  }
  bool visit_ext(const char* /*data*/, uint32_t /*size*/) {
    return document_.Fail("found a MessagePack extension, which no record has");
  }
  bool start_array(uint32_t size) { return CanHold(size) && document_.OpenList(); }
  bool end_array() { return document_.Close(); }
  bool start_map(uint32_t size) { return CanHold(size) && document_.OpenMap(); }
  bool end_map() { return document_.Close(); }

  void parse_error(size_t /*parsed*/, size_t offset) {
    document_.Fail(absl::StrCat("byte ", offset, " is not MessagePack"));
  }
  void insufficient_bytes(size_t /*parsed*/, size_t /*offset*/) {
    document_.Fail(absl::StrCat("the file is truncated: it ends after ", content_.size,
                                " bytes, in the middle of a value"));
  }

 private:
  bool CanHold(uint32_t items) {
    return items <= content_.size ||
           document_.Fail(absl::StrCat("its ", items,
                                       " items run past the end of the file, which has ",
                                       content_.size, " bytes; the file may be truncated"));
  }

  const Bytes& content_;
  Document& document_;
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

}  // namespace

absl::StatusOr<RecordNode> ParseMessagePack(const Bytes& content, Document document) {
  Visitor visitor(content, document);
  size_t end = 0;
  const std::string_view bytes = content.view();
  if (!msgpack::parse(bytes.data(), bytes.size(), end, visitor)) {
    document.Fail("it is not MessagePack");
  } else if (end < content.size) {
    document.Fail(absl::StrCat(content.size - end, " bytes follow the end of the record"));
  }
  return std::move(document).Finish();
}

}  // namespace kiln
