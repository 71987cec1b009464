// The calls of kiln.v1.Text and kiln.v1.Image, which say what they do, as tasks for any protocol to
// run.

#pragma once

#include <memory>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/strings/cord.h"
#include "core/tasks/list_task.h"
#include "kiln/v1/image.pb.h"
#include "kiln/v1/text.pb.h"

namespace kiln {

// Encodes a successful response. It runs on a worker.
template <typename Question, typename Reply>
using Encoding = absl::AnyInvocable<absl::Cord(const Question&, const Reply&)>;

// The task checks its request when it is submitted.
std::unique_ptr<ListTask> MakeTask(v1::EmbedRequest request,
                                   Encoding<v1::EmbedRequest, v1::EmbedResponse> encode);
std::unique_ptr<ListTask> MakeTask(
    v1::EmbedSparseRequest request,
    Encoding<v1::EmbedSparseRequest, v1::EmbedSparseResponse> encode);
std::unique_ptr<ListTask> MakeTask(
    v1::EmbedTokensRequest request,
    Encoding<v1::EmbedTokensRequest, v1::EmbedTokensResponse> encode);
std::unique_ptr<ListTask> MakeTask(v1::RerankRequest request,
                                   Encoding<v1::RerankRequest, v1::RerankResponse> encode);
std::unique_ptr<ListTask> MakeTask(v1::ClassifyRequest request,
                                   Encoding<v1::ClassifyRequest, v1::ClassifyResponse> encode);
std::unique_ptr<ListTask> MakeTask(v1::TagRequest request,
                                   Encoding<v1::TagRequest, v1::TagResponse> encode);
std::unique_ptr<ListTask> MakeTask(v1::AnswerRequest request,
                                   Encoding<v1::AnswerRequest, v1::AnswerResponse> encode);
std::unique_ptr<ListTask> MakeTask(v1::TokenizeRequest request,
                                   Encoding<v1::TokenizeRequest, v1::TokenizeResponse> encode);
std::unique_ptr<ListTask> MakeTask(v1::EmbedImagesRequest request,
                                   Encoding<v1::EmbedImagesRequest, v1::EmbedResponse> encode);
std::unique_ptr<ListTask> MakeTask(
    v1::ClassifyImagesRequest request,
    Encoding<v1::ClassifyImagesRequest, v1::ClassifyResponse> encode);

// Embeds a list that has both texts and images, with the model that `texts` names. `is_image` has
// an entry for each item of that list, whose order the response keeps.
std::unique_ptr<Task> MakeMixedTask(v1::EmbedRequest texts, v1::EmbedImagesRequest images,
                                    const std::vector<bool>& is_image,
                                    Encoding<v1::EmbedRequest, v1::EmbedResponse> encode);

}  // namespace kiln
