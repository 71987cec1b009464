#include "core/record/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <new>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/record/builder.h"

namespace kiln {
namespace {

constexpr int kGzipWindow = 16 + MAX_WBITS;  // The 16 asks for gzip's framing, not zlib's.
constexpr size_t kStep = 256 << 10;          // zlib counts in 32 bits.

void Offer(z_stream& stream, std::string_view source) {
  stream.next_in = reinterpret_cast<const Bytef*>(source.data());
  stream.avail_in = source.size();
}

void Await(z_stream& stream, std::span<char> target) {
  stream.next_out = reinterpret_cast<Bytef*>(target.data());
  stream.avail_out = target.size();
}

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

GzipReader::GzipReader(std::string_view zipped, const RecordLimits& limits)
    : stream_(std::make_unique<z_stream>()), zipped_(zipped), limits_(limits) {
  if (inflateInit2(stream_.get(), kGzipWindow) != Z_OK) throw std::bad_alloc();
}

GzipReader::~GzipReader() { inflateEnd(stream_.get()); }

absl::StatusOr<size_t> GzipReader::Read(std::span<char> target) {
  const size_t start = written_;
  while (!target.empty() && (!at_member_end_ || read_ < zipped_.size())) {
    // Gzip files may be joined end to end.
    if (at_member_end_) inflateReset(stream_.get());
    const std::string_view source = zipped_.substr(read_, kStep);
    const size_t room = std::min(target.size(), kStep);
    Offer(*stream_, source);
    Await(*stream_, target.first(room));
    const int result = inflate(stream_.get(), Z_NO_FLUSH);
    read_ += source.size() - stream_->avail_in;
    written_ += room - stream_->avail_out;
    target = target.subspan(room - stream_->avail_out);
    at_member_end_ = result == Z_STREAM_END;
    if (result == Z_BUF_ERROR) {
      return absl::InvalidArgumentError(absl::StrCat("the gzip is truncated at byte ", read_));
    }
    if (result != Z_OK && !at_member_end_) {
      return absl::InvalidArgumentError(
          absl::StrCat("the gzip is damaged near byte ", read_, ": ",
                       stream_->msg == nullptr ? zError(result) : stream_->msg));
    }
    ABSL_RETURN_IF_ERROR(CheckRecordBytes(written_, limits_));
    ABSL_RETURN_IF_ERROR(CheckExpansion(read_, written_));
  }
  return written_ - start;
}

absl::Status Gzip(ByteSource content, ByteSink sink) {
  z_stream stream{};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, kGzipWindow, MAX_MEM_LEVEL,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  const absl::Cleanup end = [&] { deflateEnd(&stream); };
  std::string zipped(kStep, '\0');
  const auto zip = [&](std::string_view source, int flush) -> absl::Status {
    Offer(stream, source);
    do {
      Await(stream, zipped);
      deflate(&stream, flush);
      ABSL_RETURN_IF_ERROR(sink({zipped.data(), zipped.size() - stream.avail_out}));
    } while (stream.avail_out == 0);
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(content([&](std::string_view bytes) -> absl::Status {
    for (size_t at = 0; at < bytes.size(); at += kStep) {
      ABSL_RETURN_IF_ERROR(zip(bytes.substr(at, kStep), Z_NO_FLUSH));
    }
    return absl::OkStatus();
  }));
  return zip({}, Z_FINISH);
}

}  // namespace kiln
