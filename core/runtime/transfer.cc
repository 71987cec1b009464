#include "core/runtime/transfer.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/model/name.h"
#include "core/tensor/text.h"

namespace kiln {

absl::Status CheckFiles(const v1::VersionFiles& header, size_t max_bytes) {
  constexpr int kMaxFiles = 64;
  if (header.files().empty() || header.files_size() > kMaxFiles) {
    return absl::InvalidArgumentError(
        absl::StrCat("a version has 1 to ", kMaxFiles, " files, not ", header.files_size()));
  }
  absl::flat_hash_set<std::string_view> names;
  size_t left = max_bytes;
  for (const v1::VersionFiles::File& file : header.files()) {
    ABSL_RETURN_IF_ERROR(About("file", CheckPlainName(file.name())));
    if (!names.insert(file.name()).second) {
      return absl::InvalidArgumentError(absl::StrCat("file ", Quoted(file.name()), " comes twice"));
    }
    if (file.size() > left) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the files are larger than --max-model-bytes, which is ", max_bytes));
    }
    left -= file.size();
  }
  return absl::OkStatus();
}

absl::Status ReceiveFiles(const v1::VersionFiles& header, NextBytes next,
                          const std::filesystem::path& folder, Disk& disk) {
  std::string_view pending;
  const auto refill = [&]() -> absl::Status {
    if (pending.empty()) {
      ABSL_ASSIGN_OR_RETURN(pending, next());
    }
    return absl::OkStatus();
  };
  for (const v1::VersionFiles::File& file : header.files()) {
    const auto content = [&](ByteSink sink) -> absl::Status {
      for (uint64_t left = file.size(); left > 0;) {
        ABSL_RETURN_IF_ERROR(refill());
        if (pending.empty()) {
          return absl::InvalidArgumentError(absl::StrCat(
              "the upload ends after ", file.size() - left, " of its ", file.size(), " bytes"));
        }
        const std::string_view piece = pending.substr(0, left);
        ABSL_RETURN_IF_ERROR(sink(piece));
        pending.remove_prefix(piece.size());
        left -= piece.size();
      }
      return absl::OkStatus();
    };
    ABSL_RETURN_IF_ERROR(
        About(Printable(file.name()), WriteAtomically(folder / file.name(), true, content, disk)));
  }
  ABSL_RETURN_IF_ERROR(refill());
  if (pending.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError("the upload has more bytes than its header gives its files");
}

Export::Export(const Served& model) : folder_(model.folder), digests_(model.files) {
  header_.set_model(model.name);
  header_.set_version(model.version);
  for (const auto& [name, digest] : digests_) {
    v1::VersionFiles::File& file = *header_.add_files();
    file.set_name(Printable(name));
    file.set_size(digest.size);
  }
}

absl::Status Export::Send(ByteSink sink) const {
  for (const auto& [name, expected] : digests_) {
    absl::Status changed = absl::FailedPreconditionError(
        absl::StrCat(Printable((folder_ / name).native()), " has changed since it was loaded"));
    Digest digest;
    ABSL_RETURN_IF_ERROR(ReadPieces(folder_ / name, [&](std::string_view piece) {
      digest.Add(piece);
      return digest.size > expected.size ? changed : sink(piece);
    }));
    if (digest != expected) return changed;
  }
  return absl::OkStatus();
}

}  // namespace kiln
