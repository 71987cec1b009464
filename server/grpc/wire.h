// Converts bodies, statuses, headers and deadlines between gRPC's types and Abseil's.

#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include <map>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/time/time.h"

namespace kiln {

// Both share the memory of large pieces, and empty their argument.
absl::Cord TakeCord(grpc::ByteBuffer& buffer);
grpc::ByteBuffer TakeByteBuffer(absl::Cord& bytes);

grpc::Status ToGrpc(const absl::Status& status);
// Also says, in the call's trailers, whether and when a refused request may be sent again.
grpc::Status ToGrpc(const absl::Status& status, grpc::CallbackServerContext& context);

// Empty if there is none.
std::string_view Header(const std::multimap<grpc::string_ref, grpc::string_ref>& headers,
                        const char* name);

// It may be the infinite future.
absl::Time DeadlineOf(const grpc::CallbackServerContext& context);

}  // namespace kiln
