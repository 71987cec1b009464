// Reads a manifest's text.

#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln {

inline constexpr size_t kMaxManifestBytes = 4 << 20;

// The line, counted from 1, on which each of a manifest's inputs, nodes and outputs begins. Each
// list is empty if its lines are not known.
struct ManifestLines {
  std::vector<int> inputs;
  std::vector<int> nodes;
  std::vector<int> outputs;
};

// Checks the syntax, the format's version and the files' names. Signatures::Compile() checks the
// rest.
absl::StatusOr<v1::Manifest> ParseManifest(std::string_view text, ManifestLines* lines = nullptr);

// Fails if a node repeats a key in its `inputs`. Call this right after parsing, since the duplicate
// cannot be detected later.
absl::Status CheckInputsAreWiredOnce(const v1::Manifest& manifest, const ManifestLines& lines);

}  // namespace kiln
