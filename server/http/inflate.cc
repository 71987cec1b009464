#include "server/http/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"

namespace kiln {

absl::StatusOr<bool> IsCompressed(const HttpHeaders& headers) {
  const std::string* header = FindHeader(headers, "content-encoding");
  const std::string coding = header == nullptr ? "" : absl::AsciiStrToLower(*header);
  if (coding.empty() || coding == "identity") return false;
  if (coding == "gzip" || coding == "deflate") return true;
  return WithHttpCode(415,
                      Invalid("Content-Encoding must be gzip or deflate, but is ", Quoted(coding)));
}

absl::StatusOr<absl::Cord> Inflate(const absl::Cord& compressed,
                                   absl::FunctionRef<absl::Status(size_t)> grown) {
  constexpr size_t kPieceBytes = 64 << 10;
  constexpr int kEitherHeader = 32;
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + kEitherHeader) != Z_OK) {
    return absl::ResourceExhaustedError("there is no memory to decompress the body");
  }
  const absl::Cleanup ender = [&stream] { inflateEnd(&stream); };
  absl::Cord body;
  auto next = compressed.chunk_begin();
  for (int result = Z_OK; result != Z_STREAM_END;) {
    std::string piece(kPieceBytes, '\0');
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    while (result == Z_OK && stream.avail_out > 0) {
      if (stream.avail_in == 0 && next != compressed.chunk_end()) {
        stream.next_in = reinterpret_cast<const Bytef*>(next->data());
        stream.avail_in = next->size();
        ++next;
      }
      result = inflate(&stream, Z_NO_FLUSH);
    }
    if (result != Z_OK && result != Z_STREAM_END) {
      return WithHttpCode(400, Invalid("the body is not as its Content-Encoding says: ",
                                       stream.msg == nullptr ? "it ends too soon" : stream.msg));
    }
    piece.resize(piece.size() - stream.avail_out);
    body.Append(std::move(piece));
    ABSL_RETURN_IF_ERROR(grown(body.size()));
  }
  if (stream.total_in == compressed.size()) return body;
  return WithHttpCode(400, Invalid("the body has more after the end of its compressed data"));
}

}  // namespace kiln
