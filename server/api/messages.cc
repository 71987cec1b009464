#include "server/api/messages.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include <string_view>

#include "absl/strings/str_cat.h"

namespace kiln {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;

// Walks a message, adding the sizes of its fields of `data_type` to `data`, and returns false once
// the other bytes exceed `limit`. Malformed input is left for the parser to report.
bool DescriptionFits(google::protobuf::io::CodedInputStream& input, const Descriptor& type,
                     FieldDescriptor::Type data_type, int limit, int& data) {
  while (const uint32_t tag = input.ReadTag()) {
    const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    const bool delimited = field != nullptr && WireFormatLite::GetTagWireType(tag) ==
                                                   WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
    if (delimited && field->message_type() != nullptr) {
      const auto outer = input.ReadLengthAndPushLimit();
      if (!DescriptionFits(input, *field->message_type(), data_type, limit, data)) return false;
      input.PopLimit(outer);
    } else if (delimited && field->type() == data_type) {
      int size = 0;
      if (!input.ReadVarintSizeAsInt(&size) || !input.Skip(size)) break;
      data += size;
    } else if (!WireFormatLite::SkipField(&input, tag)) {
      break;
    }
    if (input.CurrentPosition() - data > limit) break;
  }
  return input.CurrentPosition() - data <= limit;
}

bool DescriptionFits(const absl::Cord& body, const google::protobuf::Message& message,
                     FieldDescriptor::Type data_type, int limit) {
  if (body.size() <= limit) return true;
  google::protobuf::io::CordInputStream stream(&body);
  google::protobuf::io::CodedInputStream input(&stream);
  int data = 0;
  return DescriptionFits(input, *message.GetDescriptor(), data_type, limit, data);
}

absl::Status TooManyFields(std::string_view noun) {
  return absl::ResourceExhaustedError(absl::StrCat(
      "the request has far more ", noun, " or other fields than --max-request-texts allows"));
}

}  // namespace

absl::Status Parse(const absl::Cord& body, google::protobuf::Message& message,
                   int max_description_bytes) {
  if (!DescriptionFits(body, message, FieldDescriptor::TYPE_BYTES, max_description_bytes)) {
    return DescriptionTooLarge(max_description_bytes);
  }
  return message.ParseFromString(body) ? absl::OkStatus() : NotA(message);
}

absl::Status ParseTexts(const absl::Cord& body, google::protobuf::Message& message) {
  if (!DescriptionFits(body, message, FieldDescriptor::TYPE_STRING, kMaxDescriptionBytes)) {
    return TooManyFields("texts");
  }
  if (message.ParseFromString(body)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(NotA(message).message(), ", or has a text that is not UTF-8"));
}

absl::Status ParseImages(const absl::Cord& body, google::protobuf::Message& message) {
  const absl::Status status = Parse(body, message);
  return absl::IsResourceExhausted(status) ? TooManyFields("images") : status;
}

absl::Status DescriptionTooLarge(int limit) {
  return absl::ResourceExhaustedError(
      absl::StrCat("a request may have at most ", limit, " bytes",
                   limit < kMaxDescriptionBytes ? "" : " besides its tensors' data"));
}

absl::Status NotA(const google::protobuf::Message& message) {
  return absl::InvalidArgumentError(
      absl::StrCat("the request is not a valid ", message.GetTypeName()));
}

absl::Cord AsCord(const Tensor& tensor) {
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes().data()),
                               tensor.bytes().size());
  return absl::MakeCordFromExternal(bytes, [keep = tensor.buffer()] {});
}

}  // namespace kiln
