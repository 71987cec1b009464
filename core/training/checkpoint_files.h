// The files of a version that a run starts from or publishes. Thread-safe.
//
//   model.pbtxt, and the record that it names
//   optimizer.mpk   AdaGrad's state; or .mpk.gz, .json, .json.gz or .bpk
//   adagrad.json    its settings
//   step            the number of the step
//
// Publishing carries the version's other files over.

#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/optimizer/run.h"
#include "core/os/files.h"
#include "core/record/precision.h"

namespace kiln {

// What each version that a run publishes inherits from the version that the run started from.
struct Lineage {
  std::string manifest;
  std::string record_name;
  // Both are empty if the manifest has no example. The file's bytes are kept, since no version
  // loads without it.
  std::string example_name;
  std::string example;
  bool draft = false;
};

struct Base {
  Lineage lineage;
  train::Run::Origin origin;
  // The path of this version's record within it. Without a manifest, it may differ from
  // `lineage.record_name`.
  std::string record_name;
  // The record's files and the manifest, by their paths.
  std::map<std::filesystem::path, Digest> files = {};
  // Whether the version has every file that publishing writes, and `origin` has its optimizer
  // state.
  bool published = false;
};

// `version` is a folder or a lone record. A file is not read if `request` supplies what it holds.
// With `import_precision`, the lineage of a Hugging Face folder has the graph imported from it.
absl::StatusOr<Base> ReadBase(const std::filesystem::path& version, const v1::StartRequest& request,
                              RecordLimits limits, std::optional<DType> import_precision);

// The memory that WriteCheckpoint() takes.
size_t WritingBytes(const train::Run& run, Precision precision);

// Writes each file durably.
absl::Status WriteCheckpoint(const train::Run& run, const Lineage& lineage, Precision precision,
                             const std::filesystem::path& folder, Disk& disk);

// Copies into `folder` the files of the version at `base` that WriteCheckpoint() does not replace.
// `place` is the model's folder, and `record` the name of the base's record.
absl::Status CopyOtherFiles(const std::filesystem::path& place, const std::filesystem::path& base,
                            std::string_view record, const std::filesystem::path& folder,
                            Disk& disk);

}  // namespace kiln
