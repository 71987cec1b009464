#include "core/repository/transfer.h"

#include <algorithm>
#include <system_error>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/store/version_files.h"

namespace kiln {

absl::Status CheckFiles(const v1::VersionFiles& header, size_t max_bytes) {
  if (header.files().empty() || header.files_size() > kMaxVersionFiles) {
    return absl::InvalidArgumentError(
        absl::StrCat("a version has 1 to ", kMaxVersionFiles, " files, not ", header.files_size()));
  }
  absl::flat_hash_set<std::string_view> names;
  size_t left = max_bytes;
  for (const v1::VersionFiles::File& file : header.files()) {
    ABSL_RETURN_IF_ERROR(About("file", CheckRelativePath(file.name())));
    if (!names.insert(file.name()).second) {
      return absl::InvalidArgumentError(absl::StrCat("file ", Quoted(file.name()), " comes twice"));
    }
    if (file.size() > left) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the files are larger than --max-model-bytes, which is ", max_bytes));
    }
    left -= file.size();
  }
  absl::flat_hash_set<std::string_view> folders;
  for (std::string_view path : names) {
    while (absl::StrContains(path, '/')) {
      path = path.substr(0, path.rfind('/'));
      folders.insert(path);
      if (!names.contains(path)) continue;
      return absl::InvalidArgumentError(Quoted(path) + " is both a file and a folder");
    }
  }
  if (names.size() + folders.size() > kMaxVersionFiles) {
    return absl::InvalidArgumentError(absl::StrCat("a version has at most ", kMaxVersionFiles,
                                                   " files and subfolders, not ",
                                                   names.size() + folders.size()));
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
    ABSL_RETURN_IF_ERROR(WriteVersionFile(folder, file.name(), content, disk));
  }
  ABSL_RETURN_IF_ERROR(refill());
  if (pending.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError("the upload has more bytes than its header gives its files");
}

absl::StatusOr<Export> Export::Of(const ModelVersion& model, bool subfolders) {
  if (model.from_model_id) {
    return absl::FailedPreconditionError(absl::StrCat(
        "model ", Quoted(model.name), " is from --model-id, which exposes no weights or files"));
  }
  Export files;
  files.folder_ = model.folder;
  for (const auto& [name, digest] : model.files) {
    if (subfolders || !absl::StrContains(name, '/')) files.files_[name] = {digest.size, digest.crc};
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                        ListVersionFiles(model.place, model.folder, subfolders));
  for (const std::string& name : names) {
    std::error_code error;
    files.files_.try_emplace(name, std::filesystem::file_size(model.folder / name, error));
    if (error) return FileError(error.value(), model.folder / name);
  }
  files.header_.set_model(model.name);
  files.header_.set_version(model.version);
  for (const auto& [name, file] : files.files_) {
    v1::VersionFiles::File& listed = *files.header_.add_files();
    listed.set_name(Printable(name));
    listed.set_size(file.size);
  }
  return files;
}

absl::Status Export::Send(ByteSink sink) const {
  for (const auto& [name, expected] : files_) {
    absl::Status changed = absl::FailedPreconditionError(
        absl::StrCat(Printable((folder_ / name).native()), " has changed since ",
                     expected.crc ? "it was loaded" : "the export began"));
    Digest digest;
    ABSL_RETURN_IF_ERROR(ReadPieces(folder_ / name, [&](std::string_view piece) {
      digest.Add(piece);
      return digest.size > expected.size ? changed : sink(piece);
    }));
    if (digest != Digest{expected.size, expected.crc.value_or(digest.crc)}) return changed;
  }
  return absl::OkStatus();
}

}  // namespace kiln
