// The parts of Text Embeddings Inference's API that Hugging Face's inference API shares.

#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "core/repository/model_version.h"
#include "kiln/v1/text.pb.h"
#include "server/api/json/writer.h"
#include "server/call/http_route.h"

namespace kiln {

absl::Cord TeiError(const absl::Status& status, int& code);

// The task for text, or for a model that takes only images, the one that has the same results.
v1::TextModel::Task MainTaskOf(const ModelVersion& model);

// The answer to /info.
absl::StatusOr<absl::Cord> TeiInfo(const ActionContext& context, HttpExchange& http);

// The `decode` of /embed_sparse.
absl::Status DecodeTeiEmbedSparse(const absl::Cord& body, const Limits& limits,
                                  Route::Decoded decoded);

// A list of each input's vector.
void WriteVectors(const v1::EmbedResponse& response, JsonWriter& json);

}  // namespace kiln
