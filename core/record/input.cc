#include "core/record/input.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <new>

#include "absl/strings/str_cat.h"

namespace kiln {

Bytes Bytes::Allocate(size_t size) {
  constexpr size_t kHugePage = 2 << 20;
  if (size < kHugePage) return {AllocateBuffer(size), size};
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  // Faulting in small pages takes longer than reading the file does.
  madvise(pages, size, MADV_HUGEPAGE);
  return {Buffer(static_cast<std::byte*>(pages), [size](std::byte* data) { munmap(data, size); }),
          size};
}

absl::StatusOr<InputFile> InputFile::Open(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  InputFile file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info{};
  if (file.descriptor_ < 0 || fstat(file.descriptor_, &info) != 0) {
    return absl::ErrnoToStatus(errno, "cannot open it");
  }
  if (!S_ISREG(info.st_mode)) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected a record file, but this is a ",
                     S_ISDIR(info.st_mode) ? "folder" : "pipe or device"));
  }
  file.size_ = info.st_size;
  return file;
}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status InputFile::Read(size_t offset, std::span<char> target) const {
  while (!target.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pread(descriptor_, target.data(), target.size(), offset));
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read it");
    if (count == 0) return absl::InvalidArgumentError("the file was truncated while being read");
    offset += count;
    target = target.subspan(count);
  }
  return absl::OkStatus();
}

}  // namespace kiln
