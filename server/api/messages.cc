#include "server/api/messages.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/impl/proto_utils.h>

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "core/tensor/text.h"

namespace kiln {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;

// Callers drop a status whose message, once percent-encoded, overflows their 8 KiB of trailers.
constexpr size_t kMaxStatusBytes = 2000;

// Walks a message, adding the sizes of its `bytes` fields to `data`, until the rest is too much.
// What is malformed is left for the parser to find.
bool DescriptionFits(google::protobuf::io::CodedInputStream& input, const Descriptor& type,
                     int& data) {
  while (const uint32_t tag = input.ReadTag()) {
    const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    const bool delimited = field != nullptr && WireFormatLite::GetTagWireType(tag) ==
                                                   WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
    if (delimited && field->message_type() != nullptr) {
      const auto outer = input.ReadLengthAndPushLimit();
      if (!DescriptionFits(input, *field->message_type(), data)) return false;
      input.PopLimit(outer);
    } else if (delimited && field->type() == FieldDescriptor::TYPE_BYTES) {
      int size = 0;
      if (!input.ReadVarintSizeAsInt(&size) || !input.Skip(size)) break;
      data += size;
    } else if (!WireFormatLite::SkipField(&input, tag)) {
      break;
    }
    if (input.CurrentPosition() - data > kMaxDescriptionBytes) break;
  }
  return input.CurrentPosition() - data <= kMaxDescriptionBytes;
}

bool DescriptionFits(grpc::ByteBuffer& body, const Descriptor& type) {
  if (body.Length() <= kMaxDescriptionBytes) return true;
  grpc::ProtoBufferReader reader(&body);
  google::protobuf::io::CodedInputStream input(&reader);
  int data = 0;
  return DescriptionFits(input, type, data);
}

}  // namespace

absl::Status Parse(grpc::ByteBuffer& body, google::protobuf::Message& message) {
  if (!DescriptionFits(body, *message.GetDescriptor())) return DescriptionTooLarge();
  const grpc::Status status =
      grpc::GenericDeserialize<grpc::ProtoBufferReader, google::protobuf::Message>(&body, &message);
  return status.ok() ? absl::OkStatus() : NotA(message);
}

absl::Status DescriptionTooLarge() {
  return absl::ResourceExhaustedError(absl::StrCat(
      "a request may have at most ", kMaxDescriptionBytes, " bytes besides its tensors' data"));
}

absl::Status NotA(const google::protobuf::Message& message) {
  return absl::InvalidArgumentError(
      absl::StrCat("the request is not a valid ", message.GetTypeName()));
}

grpc::ByteBuffer Serialize(const google::protobuf::Message& message) {
  grpc::ByteBuffer bytes;
  // Tensors' data is shared, not written, so gRPC's own blocks of up to 1 MiB would go to waste.
  constexpr int kBlockBytes = 1000;
  grpc::ProtoBufferWriter writer(&bytes, kBlockBytes, static_cast<int>(message.ByteSizeLong()));
  // It fails only past 2 GiB, which the flags' ranges rule out.
  (void)message.SerializeToZeroCopyStream(&writer);
  return bytes;
}

absl::Cord AsCord(const Tensor& tensor) {
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes().data()),
                               tensor.bytes().size());
  return absl::MakeCordFromExternal(bytes, [keep = tensor.buffer()] {});
}

grpc::Status ToGrpc(const absl::Status& status) {
  const std::string_view message = status.message();
  return {static_cast<grpc::StatusCode>(status.code()),
          message.size() <= kMaxStatusBytes
              ? std::string(message)
              : Printable(message.substr(0, kMaxStatusBytes)) + "..."};
}

}  // namespace kiln
