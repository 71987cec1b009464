// Images that are written as text: in `data:` URLs, or as bare base64. Thread-safe.

#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace kiln {

// The end of an error for a caller that may have meant to send an image.
inline constexpr std::string_view kHowToSendImages =
    "send the bytes of a JPEG or PNG file to kiln.v1.Image, or over HTTP to /predict, /embed or "
    "/v1/embeddings as \"data:image/jpeg;base64,...\" in the place of a text. The server never "
    "fetches a URL";

// Whether `text` is a `data:` URL that has the media type of an image, or the base64 of one. These
// three look only at the start of a long text.
bool IsImageUrl(std::string_view text);
// Whether `text` is base64 that starts as an image's file does.
bool IsBareImage(std::string_view text);
// Whether `text` is nothing but a URL of the web, of a file or of a bucket.
bool IsLink(std::string_view text);

// The bytes of a text for which IsImageUrl() or IsBareImage() holds. The base64 may be in either
// alphabet, with or without padding, in lines, and percent-encoded.
absl::StatusOr<std::string> DecodeImageText(std::string text);

}  // namespace kiln
