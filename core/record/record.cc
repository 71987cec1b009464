#include "core/record/record.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/record/builder.h"

namespace kiln {
namespace {

std::string_view PathOf(const RecordTensor* entry) { return entry->path; }

}  // namespace

std::string_view Name(RecordFormat format) {
  constexpr std::string_view kNames[] = {"named MessagePack", "JSON", "bincode", "burnpack",
                                         "safetensors"};
  return kNames[static_cast<int>(format)];
}

std::span<const RecordNode> RecordNode::children() const {
  if (const auto* list = As<List>()) return list->items;
  if (const auto* map = As<Map>()) return map->members;
  return {};
}

const RecordNode* RecordNode::Find(std::string_view name) const {
  const auto* map = As<Map>();
  if (map == nullptr) return nullptr;
  const auto found = std::ranges::find(map->members, name, &RecordNode::key);
  return found == map->members.end() ? nullptr : &*found;
}

const RecordTensor* Record::Find(std::string_view path) const {
  const auto found = std::ranges::lower_bound(by_path_, path, {}, PathOf);
  return found != by_path_.end() && (*found)->path == path ? *found : nullptr;
}

std::vector<const RecordTensor*> Record::Under(std::string_view path) const {
  const std::string prefix = path == "." ? "" : absl::StrCat(path, ".");
  std::vector<const RecordTensor*> result;
  for (auto at = std::ranges::lower_bound(by_path_, prefix, {}, PathOf);
       at != by_path_.end() && (*at)->path.starts_with(prefix); ++at) {
    result.push_back(*at);
  }
  std::ranges::sort(result);  // By address, which is file order.
  return result;
}

std::string Record::burn_version() const {
  // Any program may put a "version" in the formats whose metadata is free.
  if (format() == RecordFormat::kBurnpack || format() == RecordFormat::kSafetensors) {
    if (const std::string* source = FindMetadata("burn_version")) return *source;
    const std::string* producer = FindMetadata("producer");
    if (producer == nullptr || *producer != "burn") return "";
  }
  const std::string* version = FindMetadata("version");
  return version == nullptr ? "" : *version;
}

const std::string* Record::FindMetadata(std::string_view key) const {
  const auto found = std::ranges::find(metadata_, key, &RecordMetadata::value_type::first);
  return found == metadata_.end() ? nullptr : &found->second;
}

absl::StatusOr<Record> MakeRecord(std::vector<RecordTensor> tensors, RecordMetadata metadata) {
  RecordBuilder builder({});
  builder.metadata() = std::move(metadata);
  for (RecordTensor& entry : tensors) ABSL_RETURN_IF_ERROR(builder.Add(std::move(entry)));
  return std::move(builder).FinishFromPaths();
}

}  // namespace kiln
