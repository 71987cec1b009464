// A record as burnpack and safetensors hold it: by path, without the tree or its constants.

#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/os/disk.h"
#include "core/record/precision.h"
#include "core/record/record.h"

namespace kiln {

struct FlatRecord {
  std::vector<RecordTensor> tensors;                 // In file order.
  std::map<std::string, RecordNode::Value> scalars;  // Numbers and bools.
  std::map<std::string, std::string, std::less<>> metadata;
};

// Values for which `format` has no other place go into the metadata, as text. In burnpack, an
// optimizer record of Burn 0.21 or earlier takes the layout that later versions load.
absl::StatusOr<FlatRecord> Flatten(const Record& record, RecordFormat format);

// The bytes that WriteData() gives for a tensor.
size_t DataSize(const RecordTensor& entry, std::optional<Precision> precision);
absl::Status WriteData(const RecordTensor& entry, std::optional<Precision> precision,
                       ByteSink sink);

}  // namespace kiln
