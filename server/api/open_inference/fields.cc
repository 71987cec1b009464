#include "server/api/open_inference/fields.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "server/api/messages.h"

namespace kiln {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

void AppendVarint(uint64_t value, std::string& bytes) {
  std::array<uint8_t, 10> buffer;
  bytes.append(buffer.data(), CodedOutputStream::WriteVarint64ToArray(value, buffer.data()));
}

}  // namespace

absl::Status ParseApart(google::protobuf::io::ZeroCopyInputStream& stream,
                        google::protobuf::Message& message, std::initializer_list<ApartField> apart,
                        size_t& description_left) {
  CodedInputStream input(&stream);
  std::string rest;
  size_t spent = 0;
  while (const uint32_t tag = input.ReadTag()) {
    // The wire type: a varint, 8 bytes, a length and its bytes, or 4 bytes.
    const uint32_t way = tag & 7;
    uint64_t varint = 0;
    if ((way == 0 || way == 2) ? !input.ReadVarint64(&varint) : way != 1 && way != 5) {
      return NotA(message);
    }
    const uint64_t size = way == 2 ? varint : way == 1 ? 8 : way == 5 ? 4 : 0;
    if (size > INT32_MAX) return NotA(message);
    const auto* field = std::ranges::find(apart, FieldNumber(tag), &ApartField::number);
    const bool is_apart = field != apart.end() && IsDelimited(tag);
    spent += is_apart ? sizeof(absl::Cord) : size + 2;
    if (spent > description_left) return DescriptionTooLarge();
    if (is_apart) {
      if (!input.ReadCord(&field->values.emplace_back(), size)) return NotA(message);
      continue;
    }
    AppendVarint(tag, rest);
    if (way == 0 || way == 2) AppendVarint(varint, rest);
    rest.resize(rest.size() + size);
    if (!input.ReadRaw(rest.data() + rest.size() - size, size)) return NotA(message);
  }
  description_left -= spent;
  const bool parsed = input.ConsumedEntireMessage() && message.ParseFromString(rest);
  return parsed ? absl::OkStatus() : NotA(message);
}

void AppendField(int number, const absl::Cord& value, absl::Cord& message) {
  std::string head;
  AppendVarint(number << 3 | 2, head);
  AppendVarint(value.size(), head);
  message.Append(head);
  message.Append(value);
}

}  // namespace kiln
