// Which of a commit's files a model needs. Thread-safe.

#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace kiln::hub {

// kUnknown comes from a cache that has neither the file nor a list of the commit's files.
enum class Presence : uint8_t { kThere, kAbsent, kUnknown };

// The paths are relative to `folder`.
struct CommitFiles {
  std::filesystem::path folder;
  absl::FunctionRef<Presence(const std::string&)> find;
  // Puts a file into `folder`.
  absl::FunctionRef<absl::Status(const std::string&)> obtain;
};

// Obtains the few small files that describe the model, and returns the others that it needs: its
// settings, its tokenizer, its image processor and one copy of its weights. Those include each
// kUnknown file without which the model could load and answer otherwise. Fails if Kiln does not
// know the architecture, or if there are no safetensors.
absl::StatusOr<std::set<std::string>> NeededFiles(const CommitFiles& files);

}  // namespace kiln::hub
