// Checks a manifest's `text`, so that the tasks can rely on it. Thread-safe.

#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/model/signatures.h"
#include "core/text/tokenizer.h"

namespace kiln {

// The names of the outputs that the task reads.
std::vector<std::string> OutputsOfTextTask(v1::TextModel::Task task);

// Fails unless, for each of its tasks, the first signature with that task's outputs takes only a
// text's inputs, and runs texts of any length up to `max_tokens`.
absl::Status CheckTextModel(const Signatures& signatures, const OpLimits& limits);

// Fails if the tokenizer's special tokens alone are more than `max_tokens` allows.
absl::Status CheckTextLimit(const v1::TextModel& text, const Tokenizer& tokenizer);

}  // namespace kiln
