// Checks a manifest's `text`, so that the tasks can rely on it. Thread-safe.

#pragma once

#include "absl/status/status.h"
#include "core/model/compiled_graph.h"
#include "core/text/tokenizer.h"

namespace kiln {

// Fails unless the graph has the inputs and the outputs of its task, and runs texts of any length
// up to `max_tokens`.
absl::Status CheckTextModel(const CompiledGraph& graph, const OpLimits& limits);

// Fails if the tokenizer's special tokens alone are more than `max_tokens` allows.
absl::Status CheckTextLimit(const v1::TextModel& text, const Tokenizer& tokenizer);

}  // namespace kiln
