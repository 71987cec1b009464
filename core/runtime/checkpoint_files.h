// The files of a version that a run starts from or publishes. Thread-safe.
//
//   model.pbtxt, and the record that it names
//   optimizer.mpk   AdaGrad's state; or .mpk.gz, .json, .json.gz or .bpk
//   adagrad.json    its settings
//   step            the number of the step

#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "core/model/files.h"
#include "core/record/precision.h"
#include "core/train/run.h"

namespace kiln {

// Adds to `files` those that `folder` has for training alone, which serving never reads.
absl::Status AddCheckpointFiles(const std::filesystem::path& folder,
                                std::map<std::string, Digest>& files);

// What every version of a run takes from the one that it started from.
struct Lineage {
  std::string manifest;
  std::string record_name;
};

struct Base {
  Lineage lineage;
  train::Run::Origin origin;
  // The record and the manifest, by their paths.
  std::map<std::filesystem::path, Digest> files = {};
  // Whether it has all that publishing writes, and `origin` has its state.
  bool published = false;
};

// `version` is a folder or a lone record. It reads no file that `request` stands in for.
absl::StatusOr<Base> ReadBase(const std::filesystem::path& version, const v1::StartRequest& request,
                              RecordLimits limits);

// The memory that WriteCheckpoint() takes.
size_t WritingBytes(const train::Run& run, Precision precision);

// Writes each file durably.
absl::Status WriteCheckpoint(const train::Run& run, const Lineage& lineage, Precision precision,
                             const std::filesystem::path& folder, Disk& disk);

}  // namespace kiln
