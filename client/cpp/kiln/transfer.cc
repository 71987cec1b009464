// Client::Upload and Client::Export: a version's files, streamed a piece at a time.

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <string>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "kiln/internal/connection.h"
#include "kiln/v1/models.grpc.pb.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;
using client_internal::FromGrpc;
using File = std::unique_ptr<FILE, int (*)(FILE*)>;

constexpr uint64_t kPieceBytes = 1 << 20;
// The server's limit. It also ends a walk through links that lead in a circle.
constexpr int kDeepestFile = 16;

absl::Status Cannot(std::string_view verb, const fs::path& path, int error = errno) {
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", verb, " ", path.native()));
}

// Counts the bytes of a transfer for CallOptions::progress.
class Tally {
 public:
  Tally(const v1::VersionFiles& header, const CallOptions& options) : options_(options) {
    for (const v1::VersionFiles::File& file : header.files()) total_ += file.size();
  }

  void Add(uint64_t bytes) {
    done_ += bytes;
    if (options_.progress) options_.progress(done_, total_);
  }

 private:
  const CallOptions& options_;
  uint64_t done_ = 0;
  uint64_t total_ = 0;
};

// The files of an upload, and where each is read from.
struct Selection {
  absl::Status AddFile(const fs::path& path, const fs::path& name) {
    std::error_code error;
    const uint64_t size = fs::file_size(path, error);
    if (error) return Cannot("read", path, error.value());
    v1::VersionFiles::File& file = *header.add_files();
    file.set_name(name.native());
    file.set_size(size);
    sources.push_back(path);
    return absl::OkStatus();
  }

  // All that is under it and not hidden.
  absl::Status AddFolder(const fs::path& folder) {
    std::vector<fs::path> names;
    std::error_code error;
    for (fs::recursive_directory_iterator
             entry(folder, fs::directory_options::follow_directory_symlink, error),
         end;
         !error && entry != end; entry.increment(error)) {
      const std::string name = entry->path().filename();
      std::error_code dangling;  // Reading it will say so.
      if (name.starts_with('.') || name == "lost+found") {
        entry.disable_recursion_pending();
      } else if (entry.depth() > kDeepestFile) {
        return absl::InvalidArgumentError(
            absl::StrCat(entry->path().native(), " is more than ", kDeepestFile, " folders deep"));
      } else if (!entry->is_directory(dangling)) {
        names.push_back(entry->path().lexically_relative(folder));
      }
    }
    if (error) return Cannot("read", folder, error.value());
    if (std::ranges::all_of(names, &fs::path::has_parent_path)) {
      return absl::InvalidArgumentError(absl::StrCat(
          folder.native(), " has no files directly in it; give the folder of one version"));
    }
    std::ranges::sort(names);
    for (const fs::path& name : names) ABSL_RETURN_IF_ERROR(AddFile(folder / name, name));
    return absl::OkStatus();
  }

  v1::VersionFiles& header;
  std::vector<fs::path> sources;
};

// OK also if the server stops listening, since the call's status then says why.
absl::Status SendFile(const fs::path& path, uint64_t size,
                      grpc::ClientWriter<v1::UploadRequest>& writer, Tally& tally) {
  const File file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (file == nullptr) return Cannot("read", path);
  while (size > 0) {
    std::string piece(std::min(size, kPieceBytes), '\0');
    if (std::fread(piece.data(), piece.size(), 1, file.get()) != 1) break;
    size -= piece.size();
    v1::UploadRequest request;
    request.set_data(std::move(piece));
    if (!writer.Write(request)) return absl::OkStatus();
    tally.Add(request.data().size());
  }
  if (std::ferror(file.get()) != 0) return Cannot("read", path);
  if (size > 0 || std::fgetc(file.get()) != EOF) {
    return absl::AbortedError(absl::StrCat(path.native(), " changed while it was being sent"));
  }
  return absl::OkStatus();
}

// An export's bytes, however they were cut into messages.
class Download {
 public:
  explicit Download(grpc::ClientReader<v1::ExportResponse>& reader) : reader_(reader) {
    if (Read()) header_ = message_.header();
  }

  const v1::VersionFiles& header() const { return header_; }

  // Up to `most` of the next bytes; none at the end of the stream.
  std::string_view Next(uint64_t most) {
    while (rest_.empty() && Read()) continue;
    const std::string_view piece = rest_.substr(0, most);
    rest_.remove_prefix(piece.size());
    return piece;
  }

  bool ended() const { return ended_; }

 private:
  bool Read() {
    ended_ = ended_ || !reader_.Read(&message_);
    rest_ = ended_ ? std::string_view() : message_.data();
    return !ended_;
  }

  grpc::ClientReader<v1::ExportResponse>& reader_;
  v1::ExportResponse message_;
  v1::VersionFiles header_;
  std::string_view rest_;
  bool ended_ = false;
};

// The files and subfolders that will lie directly in `folder`.
absl::StatusOr<std::set<std::string>> TopNames(const v1::VersionFiles& header,
                                               const fs::path& folder) {
  if (header.files().empty()) return absl::DataLossError("the server sent no files");
  std::set<std::string> names;
  for (const v1::VersionFiles::File& file : header.files()) {
    const std::vector<std::string> parts = absl::StrSplit(file.name(), '/');
    if (std::ranges::any_of(parts, [](const std::string& part) {
          return part.empty() || part == "." || part == ".." || absl::StrContains(part, '\0');
        })) {
      return absl::DataLossError(
          absl::StrCat("the server sent \"", file.name(), "\", which is not a file's name"));
    }
    if (std::error_code absent; fs::exists(fs::symlink_status(folder / parts[0], absent))) {
      return absl::AlreadyExistsError(
          absl::StrCat((folder / parts[0]).native(), " exists already"));
    }
    names.insert(parts[0]);
  }
  return names;
}

absl::Status ReceiveFile(Download& download, uint64_t size, const fs::path& path, Tally& tally) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) return Cannot("make the folder", path.parent_path(), error.value());
  const File file(std::fopen(path.c_str(), "wbx"), std::fclose);
  if (file == nullptr) return Cannot("write", path);
  while (size > 0) {
    const std::string_view piece = download.Next(size);
    if (piece.empty()) {
      return absl::DataLossError(absl::StrCat("the server left out the last ", size, " bytes of ",
                                              path.filename().native()));
    }
    if (std::fwrite(piece.data(), piece.size(), 1, file.get()) != 1) return Cannot("write", path);
    size -= piece.size();
    tally.Add(piece.size());
  }
  if (std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0) return Cannot("write", path);
  return absl::OkStatus();
}

absl::Status ReceiveFiles(Download& download, const fs::path& staging, const CallOptions& options) {
  Tally tally(download.header(), options);
  for (const v1::VersionFiles::File& file : download.header().files()) {
    ABSL_RETURN_IF_ERROR(ReceiveFile(download, file.size(), staging / file.name(), tally));
  }
  if (download.Next(1).empty()) return absl::OkStatus();
  return absl::DataLossError("the server sent more bytes than its files have");
}

}  // namespace

absl::StatusOr<v1::UploadResponse> Client::Upload(std::string_view model,
                                                  const std::vector<fs::path>& files,
                                                  const CallOptions& options) const {
  v1::UploadRequest first;
  v1::VersionFiles& header = *first.mutable_header();
  header.set_model(model);
  if (options.version) header.set_version(*options.version);
  Selection selection{header};
  for (const fs::path& path : files) {
    std::error_code absent;
    ABSL_RETURN_IF_ERROR(fs::is_directory(path, absent) ? selection.AddFolder(path)
                                                        : selection.AddFile(path, path.filename()));
  }

  const CallOptions timed = connection_->WithDeadline(options);
  const auto replica = connection_->Pinned(timed);
  grpc::ClientContext context;
  replica->Prepare(timed, context);
  v1::UploadResponse response;
  const auto writer = v1::Models::Stub(replica->channels().back()).Upload(&context, &response);
  absl::Status sent;
  Tally tally(header, options);
  if (writer->Write(first)) {
    for (int i = 0; i < header.files_size() && sent.ok(); ++i) {
      sent = SendFile(selection.sources[i], header.files(i).size(), *writer, tally);
    }
  }
  if (sent.ok()) {
    writer->WritesDone();
  } else {
    context.TryCancel();
  }
  sent.Update(FromGrpc(writer->Finish()));
  if (!sent.ok()) return sent;
  return response;
}

absl::StatusOr<v1::VersionFiles> Client::Export(std::string_view model, const fs::path& folder,
                                                const CallOptions& options) const {
  std::error_code error;
  // The folders that are about to be made, the deepest first. Only an empty one can be removed.
  std::vector<fs::path> made;
  for (fs::path each = folder; each.has_relative_path(); each = each.parent_path()) {
    if (!fs::exists(fs::symlink_status(each, error))) made.push_back(each);
  }
  const absl::Cleanup remove_made = [&] {
    for (const fs::path& each : made) fs::remove(each, error);
  };
  fs::create_directories(folder, error);
  if (error) return Cannot("make the folder", folder, error.value());
  // Hidden, so that a server that watches the folder passes over it.
  std::string staging = folder / ".export-XXXXXX";
  if (mkdtemp(staging.data()) == nullptr) return Cannot("write in", folder);
  const absl::Cleanup remove_staging = [&] { fs::remove_all(staging, error); };

  v1::ExportRequest request;
  request.set_model(model);
  request.set_subfolders(true);
  if (options.version) request.set_version(*options.version);
  const CallOptions timed = connection_->WithDeadline(options);
  const auto replica = connection_->Pinned(timed);
  grpc::ClientContext context;
  replica->Prepare(timed, context);
  const auto reader = v1::Models::Stub(replica->channels().back()).Export(&context, request);
  Download download(*reader);
  const absl::StatusOr<std::set<std::string>> names = TopNames(download.header(), folder);
  const absl::Status received =
      names.ok() ? ReceiveFiles(download, staging, options) : names.status();
  if (!download.ended()) context.TryCancel();
  absl::Status finished = FromGrpc(reader->Finish());
  // The server's reason for ending early says more than what is missing as a result.
  if (download.ended() && !finished.ok()) return finished;
  ABSL_RETURN_IF_ERROR(received);

  for (const std::string& name : *names) {
    fs::rename(fs::path(staging) / name, folder / name, error);
    if (error) return Cannot("write", folder / name, error.value());
  }
  return download.header();
}

}  // namespace kiln
