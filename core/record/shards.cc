#include "core/record/shards.h"

#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/record/builder.h"
#include "core/record/input.h"
#include "core/record/syntax/parse.h"

namespace kiln {
namespace {

constexpr std::string_view kIndexSuffix = ".safetensors.index.json";
constexpr size_t kMaxIndexBytes = 16 << 20;

bool IsShardName(std::string_view name) {
  return !name.empty() && !IsHiddenName(name) &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

}  // namespace

bool IsShardIndex(const std::filesystem::path& file) {
  return file.native().ends_with(kIndexSuffix);
}

absl::StatusOr<ShardIndex> ShardIndex::Read(const std::filesystem::path& file,
                                            const RecordLimits& limits) {
  ABSL_ASSIGN_OR_RETURN(const InputFile input, InputFile::Open(file));
  if (input.size() > kMaxIndexBytes) {
    return Invalid("it has ", input.size(), " bytes, but an index of shards may have at most ",
                   kMaxIndexBytes);
  }
  std::string text(input.size(), '\0');
  ABSL_RETURN_IF_ERROR(input.Read(0, text));
  ABSL_ASSIGN_OR_RETURN(const RecordNode root, ParsePlainJson(text, limits));
  const RecordNode* map = root.Find("weight_map");
  if (map == nullptr || map->children().empty()) {
    return Invalid("it has no weight_map that names its shards");
  }
  ABSL_RETURN_IF_ERROR(CheckTensorCount(map->children().size(), limits));
  ABSL_ASSIGN_OR_RETURN(RecordMetadata places, GetMetadata(*map, "weight_map"));
  ShardIndex index;
  index.digest.Add(text);
  for (auto& [tensor, shard] : places) {
    if (!IsShardName(shard)) {
      return Invalid("a shard must be a file beside its index, but one is ", Quoted(shard));
    }
    index.shards[shard].push_back(std::move(tensor));
  }
  return index;
}

std::vector<std::filesystem::path> FilesOfRecord(const std::filesystem::path& file) {
  std::vector<std::filesystem::path> files = {file};
  if (!IsShardIndex(file)) return files;
  const ShardIndex index = ShardIndex::Read(file).value_or(ShardIndex());
  for (const auto& shard : index.shards) files.push_back(file.parent_path() / shard.first);
  return files;
}

absl::Status WriteWithIndex(const Record& record, const std::filesystem::path& index, Disk& disk) {
  const std::string shard = absl::StrCat(absl::StripSuffix(index.filename().native(), kIndexSuffix),
                                         "-00001-of-00001.safetensors");
  ABSL_RETURN_IF_ERROR(WriteRecord(record, index.parent_path() / shard, {}, disk));
  size_t bytes = 0;
  std::vector<std::string> places;
  for (const RecordTensor& entry : record.tensors()) {
    bytes += entry.tensor.spec().bytes();
    places.push_back(absl::StrCat(JsonString(entry.path), ":", JsonString(shard)));
  }
  const std::string text = absl::StrCat(R"({"metadata":{"total_size":)", bytes,
                                        R"(},"weight_map":{)", absl::StrJoin(places, ","), "}}\n");
  const auto content = [&](ByteSink sink) { return sink(text); };
  return About(Printable(index.native()), WriteAtomically(index, /*force=*/false, content, disk));
}

}  // namespace kiln
