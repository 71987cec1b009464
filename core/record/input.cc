#include "core/record/input.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <new>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/record/builder.h"

namespace kiln {
namespace {

constexpr size_t kHugePage = 2 << 20;

// Anonymous memory in huge pages: faulting in small ones takes longer than reading the file does.
// It grows without a copy. Throws std::bad_alloc, as `new` does.
class Pages {
 public:
  explicit Pages(size_t size) : size_(size) {
    data_ =
        Checked(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    madvise(data_, size, MADV_HUGEPAGE);
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { munmap(data_, size_); }

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

  void Resize(size_t size) {
    data_ = Checked(mremap(data_, size_, size, MREMAP_MAYMOVE));
    size_ = size;
  }

 private:
  static std::byte* Checked(void* data) {
    if (data == MAP_FAILED) throw std::bad_alloc();
    return static_cast<std::byte*>(data);
  }

  std::byte* data_;
  size_t size_;
};

Bytes Allocate(size_t size) {
  if (size < kHugePage) return {AllocateBuffer(size), size};
  const auto pages = std::make_shared<Pages>(size);
  return {Buffer(pages, pages->data()), size};
}

struct Inflater : z_stream {
  Inflater() : z_stream{} {
    if (inflateInit2(this, 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(this); }

  int Inflate(std::string_view source, std::span<char> target) {
    next_in = reinterpret_cast<const Bytef*>(source.data());
    avail_in = source.size();
    next_out = reinterpret_cast<Bytef*>(target.data());
    avail_out = target.size();
    return inflate(this, Z_NO_FLUSH);
  }
};

// Trained weights shrink by a tenth and indented JSON twentyfold, but deflate reaches 1,000.
absl::Status CheckExpansion(size_t zipped, size_t unzipped) {
  constexpr size_t kMaxRatio = 100;
  constexpr size_t kAlwaysAllowed = 128 << 20;
  if (unzipped <= kAlwaysAllowed + kMaxRatio * zipped) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the first ", zipped, " bytes of the gzip expand to ", unzipped,
                   ", past the limit of 128 MiB plus ", kMaxRatio,
                   " times their size; if it really is a record, unzip it first"));
}

}  // namespace

Bytes Bytes::CopyOf(std::string_view content) {
  Bytes bytes = Allocate(content.size());
  std::ranges::copy(content, reinterpret_cast<char*>(bytes.data.get()));
  return bytes;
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

absl::StatusOr<Bytes> InputFile::ReadAll() const {
  Bytes bytes = Allocate(size_);
  ABSL_RETURN_IF_ERROR(Read(0, {reinterpret_cast<char*>(bytes.data.get()), size_}));
  return bytes;
}

absl::StatusOr<Bytes> Gunzip(std::string_view zipped, const RecordLimits& limits) {
  constexpr size_t kStep = 1 << 20;
  Inflater stream;
  const auto pages = std::make_shared<Pages>(kStep);
  size_t read = 0;
  size_t written = 0;
  for (int result = Z_OK; result != Z_STREAM_END || read < zipped.size();) {
    // Gzip files may be joined end to end.
    if (result == Z_STREAM_END) inflateReset(&stream);
    if (written + kStep > pages->size()) pages->Resize(pages->size() + pages->size() / 4 + kStep);
    const std::string_view offered = zipped.substr(read, kStep);
    result = stream.Inflate(offered, {reinterpret_cast<char*>(pages->data()) + written, kStep});
    read += offered.size() - stream.avail_in;
    written += kStep - stream.avail_out;
    if (result == Z_BUF_ERROR) {
      return absl::InvalidArgumentError(absl::StrCat("the gzip is truncated at byte ", read));
    }
    if (result != Z_OK && result != Z_STREAM_END) {
      return absl::InvalidArgumentError(
          absl::StrCat("the gzip is damaged near byte ", read, ": ",
                       stream.msg == nullptr ? zError(result) : stream.msg));
    }
    ABSL_RETURN_IF_ERROR(CheckRecordBytes(written, limits));
    ABSL_RETURN_IF_ERROR(CheckExpansion(read, written));
  }
  pages->Resize(std::max<size_t>(written, 1));
  return Bytes{Buffer(pages, pages->data()), written};
}

std::string GunzipHead(std::string_view zipped, size_t size) {
  std::string head(size, '\0');
  Inflater inflater;
  inflater.Inflate(zipped, head);
  head.resize(inflater.total_out);
  return head;
}

}  // namespace kiln
