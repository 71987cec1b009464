// What a version's files hold, in memory.

#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/model/compiled_graph.h"
#include "core/model/signatures.h"
#include "core/model/warm_up.h"
#include "core/os/files.h"
#include "core/record/record.h"
#include "core/text/tokenizer.h"
#include "kiln/v1/image_model.pb.h"

namespace kiln {

// Shared only as const. It needs none of its files to run.
struct Model {
  // `path` is a version's folder, or a record. It fails for a draft, for a graph that no input can
  // run, and for one that does not give its example's outputs. A Hugging Face folder that has no
  // manifest is imported, and nothing is written to it.
  static absl::StatusOr<Model> Load(const std::filesystem::path& path, const LoadOptions& options,
                                    Context& context, const TrialRunner& runner = RunTrialHere);

  // Makes an imported folder serve as a record.
  void KeepOnlyRecord(std::string_view why);

  // An estimate of the memory that it holds.
  size_t bytes() const;

  // There are none unless it has a manifest or was imported.
  Signatures signatures;
  // The first of them, or null.
  const CompiledGraph* graph = nullptr;
  // Set if and only if the graph's manifest has `text`.
  std::unique_ptr<const Tokenizer> tokenizer;
  // FAILED_PRECONDITION, with the reason, if a Hugging Face folder has no graph or takes no text,
  // or if a manifest's tokenizer did not load.
  absl::Status import_error;
  // Set if it takes images: the manifest's `image`, with its `input` and `output` filled in. The
  // first signature with that output has no other input, and runs a preprocessed photo.
  std::optional<v1::ImageModel> image;
  // FAILED_PRECONDITION, with the reason, if a Hugging Face folder has no graph, or has a graph for
  // images but takes none.
  absl::Status image_error;
  // Kept only if its modules are exposed.
  std::optional<Record> record;
  std::vector<Warning> warnings;
  // Whether its folder has one.
  bool has_manifest = false;
  // The files that it was read from, by their paths within its folder.
  std::map<std::string, Digest> files;
};

// Rewrites the example of the manifest in `folder` with the outputs that its weights give now.
absl::Status RecomputeExample(const std::filesystem::path& folder, const LoadOptions& options,
                              Context& context, const TrialRunner& runner, Disk& disk);

}  // namespace kiln
