// A record that transformers saved as several safetensors files, with an index that names them.
// The index stands for the record. Thread-safe.

#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/os/disk.h"
#include "core/os/files.h"
#include "core/record/record.h"
#include "core/record/write.h"

namespace kiln {

// Whether the file is named as an index is, such as model.safetensors.index.json.
bool IsShardIndex(const std::filesystem::path& file);

struct ShardIndex {
  // Errors do not name the file.
  static absl::StatusOr<ShardIndex> Read(const std::filesystem::path& file,
                                         const RecordLimits& limits = {});

  // By the name of each shard, which lies beside the index, the tensors that it must hold.
  std::map<std::string, std::vector<std::string>> shards;
  Digest digest;
};

// `file` and, if it is an index that can be read, its shards.
std::vector<std::filesystem::path> FilesOfRecord(const std::filesystem::path& file);

// Like WriteRecord(), but writes one shard and then `index`, which names it.
absl::Status WriteWithIndex(const Record& record, const std::filesystem::path& index, Disk& disk);

}  // namespace kiln
