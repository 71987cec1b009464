#include "client/cli/records/listing.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/importer/burn/guess.h"

namespace kiln {
namespace {

// Burn saves a constant array, such as a 2-D stride, as a list of nils.
bool HoldsNothing(const RecordNode& node) {
  if (const auto* list = node.As<RecordNode::List>()) {
    return std::ranges::all_of(list->items, HoldsNothing);
  }
  return node.As<RecordNode::Nil>() != nullptr;
}

// Appends `entry`, whose depth, path and name are set, and all below it. Returns their tensors'
// bytes.
size_t AddNode(const Record& record, const RecordNode& node, ListingEntry entry,
               std::vector<ListingEntry>& listing) {
  if (const auto* tensor = node.As<RecordNode::TensorIndex>()) {
    entry.tensor = &record.tensors()[tensor->index];
    return listing.emplace_back(std::move(entry)).tensor->tensor.bytes().size();
  }
  if (node.As<RecordNode::Map>() == nullptr && node.As<RecordNode::List>() == nullptr &&
      node.As<RecordNode::Nil>() == nullptr) {
    entry.scalar = &node;
    listing.push_back(std::move(entry));
    return 0;
  }
  const size_t place = listing.size();
  listing.emplace_back();
  const std::string prefix = entry.depth == 0 ? "" : entry.path + ".";
  size_t position = 0;
  for (const RecordNode& child : node.children()) {
    std::string name =
        node.As<RecordNode::List>() != nullptr ? absl::StrCat(position++) : child.key;
    if (HoldsNothing(child)) {
      entry.nils.push_back(std::move(name));
    } else {
      entry.bytes += AddNode(record, child, {entry.depth + 1, prefix + name, name}, listing);
    }
  }
  entry.kind = GuessModule(record, node);
  listing[place] = std::move(entry);
  return listing[place].bytes;
}

void AddByPosition(std::span<const RecordTensor> tensors, std::vector<ListingEntry>& listing) {
  while (!tensors.empty()) {
    auto [kind, count] = GuessModuleAtFront(tensors);
    const size_t place = listing.size();
    listing.push_back({.depth = 1, .path = tensors[0].path, .kind = std::move(kind)});
    for (const RecordTensor& entry : tensors.first(count)) {
      listing[place].bytes += entry.tensor.bytes().size();
      listing.push_back({.depth = 2, .path = entry.path, .name = entry.path, .tensor = &entry});
    }
    listing.front().bytes += listing[place].bytes;
    tensors = tensors.subspan(count);
  }
}

}  // namespace

std::vector<ListingEntry> MakeListing(const Record& record) {
  const ListingEntry root = {.path = ".", .name = "."};
  std::vector<ListingEntry> listing;
  if (record.positional()) {
    listing.push_back(root);
    AddByPosition(record.tensors(), listing);
  } else {
    AddNode(record, record.root(), root, listing);
  }
  return listing;
}

std::string DescribePrecision(const Record& record) {
  constexpr std::pair<DType, std::string_view> kPrecisions[] = {{DType::kFp64, "double"},
                                                                {DType::kFp32, "full"},
                                                                {DType::kFp16, "half"},
                                                                {DType::kBf16, "bf16"}};
  std::vector<DType> found;
  std::string_view precision;
  for (const auto& [dtype, name] : kPrecisions) {
    const auto is_of_type = [&](const RecordTensor& entry) {
      return entry.tensor.dtype() == dtype;
    };
    if (std::ranges::none_of(record.tensors(), is_of_type)) continue;
    precision = found.empty() ? name : "mixed";
    found.push_back(dtype);
  }
  return found.empty() ? "none" : absl::StrCat(precision, " (", absl::StrJoin(found, ", "), ")");
}

}  // namespace kiln
