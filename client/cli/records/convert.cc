#include "client/cli/records/convert.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/records/listing.h"
#include "core/errors/quote.h"
#include "core/importer/burn/guess.h"
#include "core/record/builder.h"
#include "core/record/formats/burn_types.h"

namespace kiln {
namespace {

void UnnestInstanceNorms(const Record& record, const RecordNode& node,
                         std::vector<std::string>& paths) {
  if (!IsNestedInstanceNorm(record, node)) {
    for (const RecordNode& child : node.children()) UnnestInstanceNorms(record, child, paths);
    return;
  }
  const RecordNode& inner = node.children().front();
  for (const RecordNode& field : inner.children()) {
    if (const auto* tensor = field.As<RecordNode::TensorIndex>()) {
      std::string& path = paths[tensor->index];
      const size_t length = inner.key.size() + 1;
      path.erase(path.size() - field.key.size() - length, length);
    }
  }
}

// Where Burn has kept each of the record's tensors since 0.14.
std::vector<std::string> CurrentPaths(const Record& record) {
  std::vector<std::string> paths;
  for (const RecordTensor& entry : record.tensors()) paths.push_back(entry.path);
  UnnestInstanceNorms(record, record.root(), paths);
  return paths;
}

// A builder that has the encoding and the metadata of `record`.
RecordBuilder BuilderLike(const Record& record, const RecordLimits& limits) {
  RecordBuilder builder(limits);
  builder.encoding() = record.encoding();
  builder.metadata() = record.metadata();
  return builder;
}

// For each tensor of `pattern`, its match in `source`.
absl::StatusOr<std::vector<const RecordTensor*>> Match(const Record& source,
                                                       const Record& pattern) {
  std::vector<const RecordTensor*> matches;
  if (source.positional()) {
    if (pattern.format() == RecordFormat::kSafetensors) {
      return absl::FailedPreconditionError(
          "safetensors does not keep the order of a module's fields, which is all that a record "
          "without names can be matched by; save the module as .bpk or .mpk");
    }
    if (source.tensors().size() != pattern.tensors().size()) {
      return absl::FailedPreconditionError(absl::StrCat("it has ", pattern.tensors().size(),
                                                        " tensors, but the record to convert has ",
                                                        source.tensors().size()));
    }
    for (const RecordTensor& entry : source.tensors()) matches.push_back(&entry);
    return matches;
  }

  const std::vector<std::string> paths = CurrentPaths(source);
  absl::flat_hash_map<std::string_view, const RecordTensor*> unmatched;
  for (size_t i = 0; i < paths.size(); ++i) unmatched[paths[i]] = &source.tensors()[i];
  for (const std::string& path : CurrentPaths(pattern)) {
    const auto match = unmatched.extract(path);
    if (match.empty()) {
      return AboutTensor(path, absl::FailedPreconditionError("the record to convert lacks it"));
    }
    matches.push_back(match.mapped());
  }
  if (unmatched.empty()) return matches;
  std::vector<std::string_view> left;
  for (const std::string& path : paths) {
    if (unmatched.contains(path)) left.push_back(path);
  }
  return absl::FailedPreconditionError(absl::StrCat("it has no place for ", ListNames(left)));
}

// Whether a tensor can stand for another, perhaps at another precision.
bool Fits(const TensorSpec& a, const TensorSpec& b) {
  return a.shape == b.shape && IsFloat(a.dtype) == IsFloat(b.dtype) &&
         (a.dtype == DType::kBool) == (b.dtype == DType::kBool);
}

// Whether anything in the tree has a value but is no tensor. A module's constants have none.
bool HoldsScalars(const RecordNode& node) {
  if (node.As<RecordNode::Map>() != nullptr || node.As<RecordNode::List>() != nullptr) {
    return std::ranges::any_of(node.children(), HoldsScalars);
  }
  return node.As<RecordNode::Nil>() == nullptr && node.As<RecordNode::TensorIndex>() == nullptr;
}

absl::StatusOr<Record> Fill(const Record& pattern, const Record& source,
                            const RecordLimits& limits) {
  if (pattern.positional()) return absl::FailedPreconditionError("bincode has no names to lend");
  // An optimizer's record would lose its scalars. Nor could its tensors be matched in order, since
  // Burn saves them in a hash map's order.
  if (HoldsScalars(source.root())) {
    return absl::FailedPreconditionError(
        "it is for modules, and would lose the other values of the record to convert, such as an "
        "optimizer's step counts; convert that from .mpk, .json or .bpk without --like");
  }
  ABSL_ASSIGN_OR_RETURN(const auto matches, Match(source, pattern));
  RecordBuilder builder = BuilderLike(pattern, limits);
  for (size_t i = 0; i < matches.size(); ++i) {
    RecordTensor entry = pattern.tensors()[i];
    const Tensor& values = matches[i]->tensor;
    if (!Fits(values.spec(), entry.tensor.spec())) {
      return AboutTensor(entry.path, absl::FailedPreconditionError(absl::StrCat(
                                         "it is ", entry.tensor.spec(), ", but its match, ",
                                         Quoted(matches[i]->path), ", is ", values.spec())));
    }
    if (values.dtype() != entry.tensor.dtype()) entry.alias = DTypeAlias::kNone;
    entry.tensor = values;
    ABSL_RETURN_IF_ERROR(builder.Add(std::move(entry)));
  }
  return std::move(builder).Finish(pattern.root().value);
}

// The precision that all of the record's floats have, if there is one.
std::optional<Precision> PrecisionOf(const Record& record) {
  constexpr std::pair<DType, Precision> kPrecisions[] = {{DType::kFp32, Precision::kFull},
                                                         {DType::kFp16, Precision::kHalf},
                                                         {DType::kFp64, Precision::kDouble}};
  for (const auto& [dtype, precision] : kPrecisions) {
    const auto agrees = [&](const RecordTensor& entry) {
      return entry.tensor.dtype() == dtype || !IsFloat(entry.tensor.dtype());
    };
    if (std::ranges::all_of(record.tensors(), agrees)) return precision;
  }
  return std::nullopt;
}

}  // namespace

absl::Status ConvertRecord(const Record& source, const std::filesystem::path& file,
                           const WriteOptions& options, const RecordLimits& limits, Disk& disk) {
  if (!StoresOnlyPaths(options.format)) return WriteRecord(source, file, options, disk);
  std::vector<std::string> paths = CurrentPaths(source);
  if (std::ranges::equal(paths, source.tensors(), {}, {}, &RecordTensor::path)) {
    return WriteRecord(source, file, options, disk);
  }
  RecordBuilder builder = BuilderLike(source, limits);
  for (size_t i = 0; i < paths.size(); ++i) {
    RecordTensor entry = source.tensors()[i];
    entry.path = std::move(paths[i]);
    ABSL_RETURN_IF_ERROR(builder.Add(std::move(entry)));
  }
  ABSL_ASSIGN_OR_RETURN(const Record renamed, std::move(builder).FinishFromPaths());
  return WriteRecord(renamed, file, options, disk);
}

absl::Status ConvertRecordLike(const Record& source, const Record& pattern,
                               const std::filesystem::path& file, WriteOptions options,
                               const RecordLimits& limits, Disk& disk) {
  const absl::StatusOr<Record> filled = Fill(pattern, source, limits);
  if (!filled.ok()) return About("--like", filled.status());
  const auto dtype = [](const RecordTensor& entry) { return entry.tensor.dtype(); };
  if (!options.precision &&
      !std::ranges::equal(filled->tensors(), pattern.tensors(), {}, dtype, dtype)) {
    options.precision = PrecisionOf(pattern);
    if (!options.precision) {
      return absl::FailedPreconditionError(absl::StrCat(
          "--like: its precision is ", DescribePrecision(pattern), ", so choose a --precision"));
    }
  }
  return ConvertRecord(*filled, file, options, limits, disk);
}

std::vector<std::string> ChangesSince(const Record& record) {
  constexpr struct {
    std::string_view kind;
    int since;  // The minor version.
    std::string_view change;
  } kChanges[] = {
      {"LayerNorm", 14, "moved LayerNorm's epsilon under the square root, so outputs differ"},
      {"InstanceNorm", 14, "took InstanceNorm's weights out of its field group_norm"},
      {"GroupNorm", 17, "moved GroupNorm's epsilon under the square root, so outputs differ"},
      {"InstanceNorm", 17, "moved InstanceNorm's epsilon under the square root, so outputs differ"},
  };
  const int minor = BurnMinorVersion(record);
  const std::vector<ListingEntry> listing = MakeListing(record);
  std::vector<std::string> changes;
  for (const auto& [kind, since, change] : kChanges) {
    if (minor >= since) continue;
    std::vector<std::string_view> paths;
    for (const ListingEntry& entry : listing) {
      if (absl::StrContains(entry.kind, kind)) paths.push_back(entry.path);
    }
    if (paths.empty()) continue;
    changes.push_back(absl::StrCat("Burn 0.", since, " ", change, ": see ", ListNames(paths)));
  }
  return changes;
}

}  // namespace kiln
