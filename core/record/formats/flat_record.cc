#include "core/record/formats/flat_record.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"
#include "core/record/formats/burn_types.h"

namespace kiln {
namespace {

// An optimizer keeps one of these for each parameter: {id: {V1: {RankN: state}}}.
struct OptimizerEntry {
  uint64_t id;
  uint64_t rank;
  const RecordNode* state;
};

// Empty unless the record is an optimizer's.
std::vector<OptimizerEntry> OptimizerEntries(const Record& record) {
  std::vector<OptimizerEntry> entries;
  if (!HasTree(record) || record.root().As<RecordNode::Map>() == nullptr) return entries;
  for (const RecordNode& member : record.root().children()) {
    const RecordNode* version = member.Find("V1");
    if (version == nullptr || member.children().size() != 1 || version->children().size() != 1) {
      return {};
    }
    const RecordNode& state = version->children().front();
    std::string_view variant = state.key;
    uint64_t rank = 0;
    if (!absl::ConsumePrefix(&variant, "Rank") || !absl::SimpleAtoi(variant, &rank)) return {};
    entries.push_back({IdNumber(member.key), rank, &state});
  }
  return entries;
}

class Flattener {
 public:
  Flattener(const Record& record, RecordFormat format) : record_(record), format_(format) {}

  absl::StatusOr<FlatRecord> Run() && {
    CarryMetadata();
    flat_.tensors.assign(record_.tensors().begin(), record_.tensors().end());
    const std::vector<OptimizerEntry> entries = format_ == RecordFormat::kBurnpack
                                                    ? OptimizerEntries(record_)
                                                    : std::vector<OptimizerEntry>();
    if (entries.empty()) {
      ABSL_RETURN_IF_ERROR(Walk(record_.root(), "", ""));
    }
    for (const OptimizerEntry& entry : entries) {
      ABSL_RETURN_IF_ERROR(Add(absl::StrCat(entry.id, ".__rank"), entry.rank));
      ABSL_RETURN_IF_ERROR(Walk(*entry.state, absl::StrCat(entry.id), FormatId(entry.id)));
    }
    return std::move(flat_);
  }

 private:
  // A Burn recorder's five metadata strings describe the source file, not the new one. Only the
  // version is kept, since it tells which formulas the weights were trained with.
  void CarryMetadata() {
    if (HasTree(record_) || record_.positional()) {
      flat_.metadata["producer"] = "kiln";
      if (const std::string version = record_.burn_version(); !version.empty()) {
        // A build of 0.13 that calls itself 0.14 or 0.15 is recognized only by its lists of
        // elements. The new file has none, so it states the true version.
        const int minor = BurnMinorVersion(record_.metadata());
        const bool mislabelled = record_.encoding().element_lists && (minor == 14 || minor == 15);
        flat_.metadata["burn_version"] = mislabelled ? "0.13.2" : version;
      }
      return;
    }
    flat_.metadata.insert(record_.metadata().begin(), record_.metadata().end());
    const auto format = flat_.metadata.find("format");
    if (format != flat_.metadata.end() && format->second == Name(record_.format())) {
      format->second = Name(format_);
    }
  }

  // Tensors move to `path` and take `id` if there is one, and otherwise stay as they are.
  absl::Status Walk(const RecordNode& node, const std::string& path, const std::string& id) {
    if (const auto* tensor = node.As<RecordNode::TensorIndex>(); tensor != nullptr && !id.empty()) {
      flat_.tensors[tensor->index].path = path;
      flat_.tensors[tensor->index].id = id;
    }
    const bool is_list = node.As<RecordNode::List>() != nullptr;
    const std::string_view dot = &node == &record_.root() ? "" : ".";
    size_t index = 0;
    for (const RecordNode& child : node.children()) {
      ABSL_RETURN_IF_ERROR(Walk(
          child, is_list ? absl::StrCat(path, dot, index++) : absl::StrCat(path, dot, child.key),
          id));
    }
    return std::visit([&](const auto& value) { return Add(path, value); }, node.value);
  }

  template <typename T>
  absl::Status Add(const std::string& path, const T& value) {
    bool is_new = true;
    if constexpr (std::is_same_v<T, std::string>) {
      is_new = flat_.metadata.emplace(path, value).second;
    } else if constexpr (std::is_arithmetic_v<T>) {
      is_new = format_ == RecordFormat::kBurnpack
                   ? flat_.scalars.emplace(path, value).second
                   : flat_.metadata.emplace(path, AsText(value)).second;
    }
    if (is_new) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrCat(
        Name(format_), " needs a path for each value, but two would be at ", Quoted(path)));
  }

  template <typename T>
  static std::string AsText(T value) {
    if constexpr (std::is_floating_point_v<T>) {
      return absl::StrFormat("%.17g", value);
    } else {
      return absl::StrFormat("%v", value);
    }
  }

  const Record& record_;
  RecordFormat format_;
  FlatRecord flat_;
};

}  // namespace

absl::StatusOr<FlatRecord> Flatten(const Record& record, RecordFormat format) {
  return Flattener(record, format).Run();
}

size_t DataSize(const RecordTensor& entry, std::optional<Precision> precision) {
  const BurnType type{AtPrecision(entry.tensor.dtype(), precision), entry.alias};
  return entry.tensor.elements() * ElementSize(type.stored());
}

absl::Status WriteData(const RecordTensor& entry, std::optional<Precision> precision,
                       ByteSink sink) {
  const absl::StatusOr<Tensor> tensor = AtPrecision(entry.tensor, precision);
  if (!tensor.ok()) return AboutTensor(entry.path, tensor.status());
  return sink(ViewOf(AsStored(*tensor, entry.alias)));
}

}  // namespace kiln
