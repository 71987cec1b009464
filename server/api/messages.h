// Messages, tensors and statuses as gRPC carries them.

#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "core/tensor/tensor.h"

namespace kiln {

// Parses `body` and empties it. Cord fields share its memory.
absl::Status Parse(grpc::ByteBuffer& body, google::protobuf::Message& message);

// Two bytes of a message can parse into a hundred of memory, so all but tensors' data is bounded.
inline constexpr int kMaxDescriptionBytes = 256 << 10;
absl::Status DescriptionTooLarge();

absl::Status NotA(const google::protobuf::Message& message);

grpc::ByteBuffer Serialize(const google::protobuf::Message& message);

// Shares the tensor's buffer.
absl::Cord AsCord(const Tensor& tensor);

grpc::Status ToGrpc(const absl::Status& status);

}  // namespace kiln
