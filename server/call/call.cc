#include "server/call/call.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/runtime/refusal.h"

namespace kiln {

bool Exchange::Decode(grpc::ByteBuffer& body) {
  const Limits& limits = state_.settings.limits;
  received_bytes_ = body.Length();
  absl::Status status;
  if (method_.serve == nullptr) {
    // Even if it is too large, since a stream's answer needs the id.
    status = method_.decode(body, limits, job.request);
  } else if (received_bytes_ <= limits.request_bytes) {
    body_.Swap(&body);
  }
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
  auto answer = [this, done = std::move(done)]() mutable {
    Answer();
    std::move(done)();
  };
  if (method_.serve != nullptr) {
    method_.serve(state_, body_, job, reply, std::move(answer));
  } else {
    state_.engine.Submit(job, std::move(answer));
  }
}

void Exchange::Refuse(absl::Status status) {
  job.response.status = std::move(status);
  Answer();
}

void Exchange::Answer() {
  if (method_.encode != nullptr && (status().ok() || method_.streams)) {
    reply = method_.encode(job.request, job.response);
  }
  state_.recorder.Record({method_.name(), std::chrono::steady_clock::now() - arrived_,
                          received_bytes_, reply.Length()},
                         job);
  // The reply holds what it needs, and may take long to leave. The model goes last, so that its
  // weights are never freed here.
  job.module = nullptr;
  job.request = {};
  job.response = {.status = status()};
}

}  // namespace kiln
