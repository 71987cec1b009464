// Reads and writes some of a message's fields as Cords, which protobuf supports only for singular
// fields.

#pragma once

#include <google/protobuf/io/zero_copy_stream.h>
#include <google/protobuf/message.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/cord.h"

namespace kiln {

// A tag is a field's number, then three bits for how its value is written.
inline int FieldNumber(uint32_t tag) { return static_cast<int>(tag >> 3); }
inline bool IsDelimited(uint32_t tag) { return (tag & 7) == 2; }

struct ApartField {
  int number;
  std::vector<absl::Cord>& values;
};

// Parses `stream` into `message`, except for the fields in `apart`, whose values share the stream's
// memory. The sizes of all other fields are subtracted from `description_left`, and parsing fails
// if they exceed it.
absl::Status ParseApart(google::protobuf::io::ZeroCopyInputStream& stream,
                        google::protobuf::Message& message, std::initializer_list<ApartField> apart,
                        size_t& description_left);

// Appends a field of bytes, or a serialized message, to the serialized `message`.
void AppendField(int number, const absl::Cord& value, absl::Cord& message);

}  // namespace kiln
