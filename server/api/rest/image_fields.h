// Runs a request of a text API whose texts may be images, each written as a `data:` URL.

#pragma once

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "kiln/v1/text.pb.h"
#include "server/api/json/writer.h"
#include "server/call/http_route.h"

namespace kiln {

template <typename Reply>
using ReplyWriter = absl::AnyInvocable<void(const Reply&, JsonWriter&) const>;

// Like RunTextTask(). The list may have texts, images or both.
absl::Status RunEmbedTask(v1::EmbedRequest request, const Route::Decoded& decoded,
                          ReplyWriter<v1::EmbedResponse> write);

// Likewise, for texts or images, but not both.
absl::Status RunClassifyTask(v1::ClassifyRequest request, const Route::Decoded& decoded,
                             ReplyWriter<v1::ClassifyResponse> write);

// These two are for a body that is one image's file, with the model that the URL names.
absl::Status EmbedImageBody(const absl::Cord& body, const Route::Decoded& decoded,
                            ReplyWriter<v1::EmbedResponse> write);
absl::Status ClassifyImageBody(const absl::Cord& body, int top_k, const Route::Decoded& decoded,
                               ReplyWriter<v1::ClassifyResponse> write);

}  // namespace kiln
