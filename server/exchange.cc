#include "server/exchange.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/runtime/refusal.h"

namespace kiln {

bool Exchange::Decode(grpc::ByteBuffer& body) {
  const Limits& limits = backend_.settings.limits;
  received_bytes_ = body.Length();
  // Even if it is too large, since a stream's answer needs the id.
  absl::Status status = method_.decode(body, limits, job.request);
  body.Clear();
  if (received_bytes_ > limits.request_bytes) {
    status =
        Refusal("request_bytes", absl::ResourceExhaustedError(absl::StrCat(
                                     "the request has ", received_bytes_,
                                     " bytes, but --max-request-bytes is ", limits.request_bytes)));
  }
  if (!status.ok()) Refuse(status);
  return status.ok();
}

void Exchange::Run(absl::AnyInvocable<void() &&> done) {
  backend_.engine.Submit(job, [this, done = std::move(done)]() mutable {
    Answer();
    std::move(done)();
  });
}

void Exchange::Refuse(absl::Status status) {
  job.response.status = std::move(status);
  Answer();
}

void Exchange::Answer() {
  if (status().ok() || method_.streams) reply = method_.encode(job.request, job.response);
  backend_.accounts.Record({method_.name(), std::chrono::steady_clock::now() - arrived_,
                            received_bytes_, reply.Length()},
                           job);
  // The reply holds what it needs, and may take long to leave. The model goes last, so that its
  // weights are never freed here.
  job.module = nullptr;
  job.request = {};
  job.response = {.status = status()};
}

}  // namespace kiln
