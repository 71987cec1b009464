#include "server/grpc/wire.h"

#include <grpcpp/support/proto_buffer_reader.h>
#include <grpcpp/support/proto_buffer_writer.h>

#include <chrono>
#include <string>
#include <utility>

#include "core/errors/quote.h"
#include "core/errors/refusal.h"

namespace kiln {

absl::Cord TakeCord(grpc::ByteBuffer& buffer) {
  absl::Cord bytes;
  // It fails only for a body that cannot be decompressed, which then reads as an empty one.
  (void)grpc::ProtoBufferReader(&buffer).ReadCord(&bytes, static_cast<int>(buffer.Length()));
  buffer.Clear();
  return bytes;
}

grpc::ByteBuffer TakeByteBuffer(absl::Cord& bytes) {
  grpc::ByteBuffer buffer;
  grpc::ProtoBufferWriter writer(&buffer, grpc::kProtoBufferWriterMaxBufferLength,
                                 static_cast<int>(bytes.size()));
  (void)writer.WriteCord(std::exchange(bytes, {}));  // The writer was sized to fit.
  return buffer;
}

grpc::Status ToGrpc(const absl::Status& status) {
  // Callers drop a status whose message, once percent-encoded, overflows their 8 KiB of trailers.
  constexpr size_t kMaxStatusBytes = 2000;
  const std::string_view message = status.message();
  return {static_cast<grpc::StatusCode>(status.code()),
          message.size() <= kMaxStatusBytes
              ? std::string(message)
              : Printable(message.substr(0, kMaxStatusBytes)) + "..."};
}

grpc::Status ToGrpc(const absl::Status& status, grpc::CallbackServerContext& context) {
  if (absl::IsResourceExhausted(status)) {
    // gRPC's own retries read this trailer too, and a negative value stops them.
    context.AddTrailingMetadata("grpc-retry-pushback-ms",
                                std::to_string(IsOverload(status) ? kRetryAfterMs : -1));
  }
  return ToGrpc(status);
}

std::string_view Header(const std::multimap<grpc::string_ref, grpc::string_ref>& headers,
                        const char* name) {
  const auto found = headers.find(name);
  if (found == headers.end()) return "";
  return {found->second.data(), found->second.size()};
}

absl::Time DeadlineOf(const grpc::CallbackServerContext& context) {
  const auto deadline = context.deadline();
  return deadline == std::chrono::system_clock::time_point::max() ? absl::InfiniteFuture()
                                                                  : absl::FromChrono(deadline);
}

}  // namespace kiln
