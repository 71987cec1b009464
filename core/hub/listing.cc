#include "core/hub/listing.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/hub/id.h"

namespace kiln::hub {
namespace {

using Json = nlohmann::json;

constexpr int kCachedListingFormat = 1;

Json ParseJson(std::string_view text) {
  return Json::parse(text, nullptr, /*allow_exceptions=*/false);
}

// Null unless `object` is one, and has `key`.
const Json& Member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string TextMember(const Json& object, const char* key) {
  const Json& value = Member(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

bool IsSha256(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

absl::Status AddFile(const std::string& path, const Json& size, bool large, ListedFile file,
                     Listing& listing) {
  const auto refuse = [&](std::string_view why) {
    return absl::DataLossError(absl::StrCat("the Hub lists the file ", Quoted(path), why));
  };
  if (!StaysInside(path)) return refuse(", which would leave its folder");
  if (!size.is_number_unsigned() || size > uint64_t{1} << 50)
    return refuse(" without a valid size");
  if (file.sha256.starts_with('*')) return absl::PermissionDeniedError("its hashes are hidden");
  // A commit's name is a SHA-1 too.
  if (large ? !IsSha256(file.sha256) : !IsCommit(file.git_hash)) {
    return refuse(absl::StrCat(" with ", Quoted(file.etag()), " for its hash"));
  }
  if (!IsSha256(file.xet_hash)) file.xet_hash.clear();
  file.size = size;
  listing[path] = std::move(file);
  return absl::OkStatus();
}

}  // namespace

absl::Status AddPage(std::string_view json, Listing& listing) {
  const Json page = ParseJson(json);
  if (!page.is_array()) return absl::DataLossError("the Hub's list of files is not a JSON array");
  for (const Json& entry : page) {
    if (TextMember(entry, "type") != "file") continue;
    const Json& large = Member(entry, "lfs");
    const Json& size = Member(large.contains("size") ? large : entry, "size");
    ABSL_RETURN_IF_ERROR(AddFile(TextMember(entry, "path"), size, !large.is_null(),
                                 {.git_hash = TextMember(entry, "oid"),
                                  .sha256 = TextMember(large, "oid"),
                                  .xet_hash = TextMember(entry, "xetHash")},
                                 listing));
  }
  return absl::OkStatus();
}

absl::StatusOr<Listing> ParseCachedListing(std::string_view json) {
  const Json root = ParseJson(json);
  const Json& files = Member(root, "files");
  if (Member(root, "format_version") != kCachedListingFormat || !files.is_object()) {
    return absl::DataLossError("the list of files is not in a format that Kiln knows");
  }
  Listing listing;
  for (const auto& [path, entry] : files.items()) {
    const std::string sha256 = TextMember(entry, "lfs_sha256");
    const Json& size = Member(entry, sha256.empty() ? "size" : "lfs_size");
    ABSL_RETURN_IF_ERROR(AddFile(path, size, !sha256.empty(),
                                 {.git_hash = TextMember(entry, "blob_id"), .sha256 = sha256},
                                 listing));
  }
  return listing;
}

std::string FormatCachedListing(const Listing& listing) {
  Json files = Json::object();
  for (const auto& [path, file] : listing) {
    Json& entry = files[path] = {{"size", file.size}, {"blob_id", file.git_hash}};
    if (!file.sha256.empty()) entry.update({{"lfs_sha256", file.sha256}, {"lfs_size", file.size}});
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
  }
  return Json{{"format_version", kCachedListingFormat}, {"files", std::move(files)}}.dump(1);
}

absl::StatusOr<std::string> ParseRevision(std::string_view json) {
  std::string commit = TextMember(ParseJson(json), "sha");
  if (IsCommit(commit)) return commit;
  return absl::DataLossError("the Hub's reply names no commit; check HF_ENDPOINT");
}

}  // namespace kiln::hub
