// A record's tree as a flat list, which both forms of `kiln inspect` print. Thread-safe.

#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "core/record/record.h"

namespace kiln {

// A module, a tensor or a scalar. It points into its record.
struct ListingEntry {
  int depth = 0;
  std::string path;  // "." is the root.
  std::string name;  // The path's last segment.

  const RecordTensor* tensor = nullptr;
  const RecordNode* scalar = nullptr;

  // The rest describes a module.
  std::string kind;  // A guess; may be empty.
  size_t bytes = 0;
  // The fields that hold nothing: constants, absent Options and modules without parameters.
  std::vector<std::string> nils;

  bool is_module() const { return tensor == nullptr && scalar == nullptr; }
};

// Each module comes before its fields, in file order. The tensors of a record without names are
// grouped into the modules that they probably are, whose paths are those of their first tensors.
std::vector<ListingEntry> MakeListing(const Record& record);

// "full (FP32)", "mixed (FP32, FP16)", or "none" if the record has no float tensors.
std::string DescribePrecision(const Record& record);

}  // namespace kiln
