// The parts of Text Embeddings Inference's API that Hugging Face's inference API shares.

#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "kiln/v1/text.pb.h"
#include "server/api/json/writer.h"
#include "server/call/http_route.h"

namespace kiln {

absl::Cord TeiError(const absl::Status& status, int& code);

// The answer to /info.
absl::StatusOr<absl::Cord> TeiInfo(const ActionContext& context, HttpExchange& http);

// A list of each text's vector.
void WriteVectors(const v1::EmbedRequest& request, const v1::EmbedResponse& response,
                  JsonWriter& json);

}  // namespace kiln
