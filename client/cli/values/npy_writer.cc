#include "client/cli/values/npy_writer.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/cli/values/npy.h"

namespace kiln {
namespace {

// The file that a signal must not leave behind.
std::atomic<const char*> partial_npy = nullptr;

void RemovePartialNpy(int number) {
  if (const char* path = partial_npy) unlink(path);
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

NpyWriter::NpyWriter(const std::filesystem::path& path)
    : path_(path), partial_(path.parent_path() / absl::StrCat(".kiln-", getpid())) {}

absl::StatusOr<std::unique_ptr<NpyWriter>> NpyWriter::Open(const std::filesystem::path& path,
                                                           const TensorSpec& like) {
  std::unique_ptr<NpyWriter> writer(new NpyWriter(path));
  for (const int number : {SIGHUP, SIGINT, SIGTERM}) {
    // As under nohup.
    if (std::signal(number, RemovePartialNpy) == SIG_IGN) std::signal(number, SIG_IGN);
  }
  writer->file_ = std::fopen(writer->partial_.c_str(), "wbx");
  if (writer->file_ == nullptr) return writer->Failure();
  partial_npy = writer->partial_.c_str();
  const std::string header = NpyHeader(like);
  ABSL_RETURN_IF_ERROR(writer->Append(std::as_bytes(std::span(header))));
  return writer;
}

NpyWriter::~NpyWriter() {
  if (file_ != nullptr) std::fclose(file_);
  if (partial_npy.exchange(nullptr) != nullptr) unlink(partial_.c_str());
}

absl::Status NpyWriter::Append(std::span<const std::byte> data) {
  if (data.empty() || std::fwrite(data.data(), data.size(), 1, file_) == 1) return absl::OkStatus();
  return Failure();
}

absl::Status NpyWriter::Finish(const TensorSpec& spec) {
  if (std::fseek(file_, 0, SEEK_SET) != 0) return Failure();
  const std::string header = NpyHeader(spec);
  ABSL_RETURN_IF_ERROR(Append(std::as_bytes(std::span(header))));
  if (std::fclose(std::exchange(file_, nullptr)) != 0) return Failure();
  if (std::rename(partial_.c_str(), path_.c_str()) != 0) return Failure();
  partial_npy = nullptr;
  return absl::OkStatus();
}

absl::Status NpyWriter::Failure() const {
  return absl::ErrnoToStatus(errno, "cannot write " + path_.string());
}

}  // namespace kiln
