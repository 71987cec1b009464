// The three self-describing syntaxes that records use. Each parser reads exactly one value, and
// refuses whatever follows it.

#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/record/input.h"
#include "core/record/syntax/document.h"

namespace kiln {

// Byte strings share `content`.
absl::StatusOr<RecordNode> ParseMessagePack(const Bytes& content, Document document);

absl::StatusOr<RecordNode> ParseCbor(std::string_view content, Document document);

// Gives the next piece of a text, valid until the next call; an empty piece is the end.
using TextSource = absl::FunctionRef<absl::StatusOr<std::string_view>()>;

// Skips a UTF-8 byte order mark.
absl::StatusOr<RecordNode> ParseJson(TextSource source, Document document);
absl::StatusOr<RecordNode> ParseJson(std::string_view text, Document document);

// For JSON that holds no tensors.
absl::StatusOr<RecordNode> ParsePlainJson(std::string_view text, const RecordLimits& limits);

// `text` as a JSON string.
std::string JsonString(std::string_view text);

}  // namespace kiln
