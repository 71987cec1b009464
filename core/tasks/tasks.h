// The calls of kiln.v1.Text, which says what they do, as tasks for any protocol to run.

#pragma once

#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/strings/cord.h"
#include "core/tasks/task.h"
#include "kiln/v1/text.pb.h"

namespace kiln {

// Encodes a successful response. It runs on a worker.
template <typename Question, typename Reply>
using Encoding = absl::AnyInvocable<absl::Cord(const Question&, const Reply&)>;

// The task checks its request when it is submitted.
std::unique_ptr<Task> MakeTask(v1::EmbedRequest request,
                               Encoding<v1::EmbedRequest, v1::EmbedResponse> encode);
std::unique_ptr<Task> MakeTask(v1::RerankRequest request,
                               Encoding<v1::RerankRequest, v1::RerankResponse> encode);
std::unique_ptr<Task> MakeTask(v1::ClassifyRequest request,
                               Encoding<v1::ClassifyRequest, v1::ClassifyResponse> encode);
std::unique_ptr<Task> MakeTask(v1::TagRequest request,
                               Encoding<v1::TagRequest, v1::TagResponse> encode);
std::unique_ptr<Task> MakeTask(v1::AnswerRequest request,
                               Encoding<v1::AnswerRequest, v1::AnswerResponse> encode);
std::unique_ptr<Task> MakeTask(v1::TokenizeRequest request,
                               Encoding<v1::TokenizeRequest, v1::TokenizeResponse> encode);

}  // namespace kiln
