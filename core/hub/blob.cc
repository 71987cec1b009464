#include "core/hub/blob.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <new>
#include <random>
#include <system_error>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "core/os/files.h"

namespace kiln::hub {
namespace {

namespace fs = std::filesystem;

// A partial blob is ETAG.kiln-NUMBER.incomplete. The Hub's own tools know that ending. The number
// keeps two writers apart on a file system that grants every lock.
constexpr std::string_view kPartialMark = ".kiln-";
constexpr std::string_view kPartialEnding = ".incomplete";

}  // namespace

ContentHash::ContentHash(const ListedFile& file) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (context_ == nullptr) throw std::bad_alloc();
  const bool git = file.sha256.empty();
  EVP_DigestInit_ex(context_.get(), git ? EVP_sha1() : EVP_sha256(), nullptr);
  if (git) Add(absl::StrCat("blob ", file.size, std::string(1, '\0')));
}

void ContentHash::Add(std::string_view piece) {
  EVP_DigestUpdate(context_.get(), piece.data(), piece.size());
}

std::string ContentHash::Finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal_ex(context_.get(), digest.data(), &size);
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), size});
}

bool HasContent(const fs::path& path, const ListedFile& file) {
  ContentHash hash(file);
  const absl::Status read = ReadPieces(path, [&](std::string_view piece) {
    hash.Add(piece);
    return absl::OkStatus();
  });
  return read.ok() && hash.Finish() == file.etag();
}

std::optional<std::string> EtagOfPartialBlob(const fs::path& path) {
  const std::string name = path.filename();
  const size_t mark = name.find(kPartialMark);
  if (mark == std::string::npos || !name.ends_with(kPartialEnding)) return std::nullopt;
  return name.substr(0, mark);
}

PartialBlob::PartialBlob(const fs::path& folder, const ListedFile& file)
    : file_(file),
      path_(folder /
            absl::StrCat(file.etag(), kPartialMark, std::random_device()(), kPartialEnding)),
      hash_(file) {}

PartialBlob::~PartialBlob() {
  if (descriptor_ < 0) return;
  close(descriptor_);
  if (size_ == 0) unlink(path_.c_str());
}

absl::StatusOr<std::unique_ptr<PartialBlob>> PartialBlob::Open(const fs::path& folder,
                                                               const ListedFile& file) {
  auto blob = absl::WrapUnique(new PartialBlob(folder, file));
  ABSL_ASSIGN_OR_RETURN(const FolderListing listing, ListFolder(folder));
  for (const fs::path& left : listing.files) {
    // Another user's cannot be continued.
    if (EtagOfPartialBlob(left) != file.etag() || access(left.c_str(), R_OK | W_OK) != 0) continue;
    std::error_code ignored;
    fs::rename(left, blob->path_, ignored);
  }
  blob->descriptor_ = open(blob->path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (blob->descriptor_ < 0) return FileError(errno, folder);
  ABSL_RETURN_IF_ERROR(ReadPieces(blob->path_, [&](std::string_view piece) {
    blob->hash_.Add(piece);
    blob->size_ += piece.size();
    return absl::OkStatus();
  }));
  if (blob->size_ > file.size) {
    ABSL_RETURN_IF_ERROR(blob->Discard());
  }
  return blob;
}

absl::Status PartialBlob::Append(std::string_view piece) {
  if (piece.size() > missing()) {
    ABSL_RETURN_IF_ERROR(Discard());
    return absl::DataLossError(
        absl::StrCat("more came than the ", file_.size, " bytes that the Hub lists"));
  }
  while (!piece.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pwrite(descriptor_, piece.data(), piece.size(), static_cast<off_t>(size_)));
    if (count < 0) return FileError(errno, path_.parent_path());
    hash_.Add(piece.substr(0, count));
    size_ += count;
    piece.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status PartialBlob::Discard() {
  size_ = 0;
  hash_ = ContentHash(file_);
  return ftruncate(descriptor_, 0) == 0 ? absl::OkStatus() : FileError(errno, path_);
}

absl::Status PartialBlob::Finish() {
  if (const std::string hash = hash_.Finish(); hash != file_.etag()) {
    ABSL_RETURN_IF_ERROR(Discard());
    return absl::DataLossError(
        absl::StrCat("what came has the hash ", hash, ", but the Hub lists ", file_.etag()));
  }
  const fs::path blob = path_.parent_path() / file_.etag();
  if (fsync(descriptor_) == 0 && std::rename(path_.c_str(), blob.c_str()) == 0) {
    return absl::OkStatus();
  }
  return FileError(errno, blob);
}

}  // namespace kiln::hub
