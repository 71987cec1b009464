#include "core/image/png_chunks.h"

#include <png.h>
#include <zlib.h>

#include <algorithm>
#include <bit>
#include <new>
#include <optional>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "core/errors/invalid.h"
#include "core/image/bytes.h"

namespace kiln {
namespace {

// As in Pillow.
constexpr size_t kLongestInflatedText = 1 << 20;
// Deflate cannot turn one byte into more than this many.
constexpr size_t kMostInflation = 1032;

struct PngChunk {
  std::string_view type;
  std::string_view data;
  // Shorter than four bytes at the end of a truncated file.
  std::string_view checksum;
  bool truncated = false;
};

// Takes a chunk off `rest`, unless what comes next is no chunk.
std::optional<PngChunk> NextPngChunk(std::string_view& rest) {
  if (rest.size() < 8) return std::nullopt;
  const size_t length = ReadUnsigned(rest.substr(0, 4));
  PngChunk chunk = {.type = rest.substr(4, 4), .data = rest.substr(8, length)};
  if (!std::ranges::all_of(chunk.type, absl::ascii_isalnum)) return std::nullopt;
  chunk.truncated = chunk.data.size() < length;
  chunk.checksum = rest.substr(8 + chunk.data.size(), 4);
  rest.remove_prefix(8 + chunk.data.size() + chunk.checksum.size());
  return chunk;
}

bool HasRightChecksum(const PngChunk& chunk) {
  // The data follows the type.
  return ReadUnsigned(chunk.checksum) ==
         crc32_z(0, reinterpret_cast<const Bytef*>(chunk.type.data()), 4 + chunk.data.size());
}

// Takes the text up to `end` off `rest`, and `end` too.
std::string_view TakeUntil(std::string_view& rest, char end) {
  const std::string_view taken = rest.substr(0, rest.find(end));
  rest.remove_prefix(std::min(taken.size() + 1, rest.size()));
  return taken;
}

// The value of a text chunk. It stays compressed until it is known to be the last with its key.
struct PngText {
  std::string_view bytes;
  bool compressed = false;

  // Adds the bytes that it inflates to `inflated`.
  absl::StatusOr<std::string> Read(std::string_view name, size_t& inflated) const {
    if (!compressed) return std::string(bytes);
    std::string text(std::min(kLongestInflatedText, kMostInflation * bytes.size()) + 1, 0);
    uLongf length = text.size();
    const int result = uncompress(reinterpret_cast<Bytef*>(text.data()), &length,
                                  reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    if (result == Z_MEM_ERROR) throw std::bad_alloc();
    if (length > kLongestInflatedText) {
      return Invalid("the PNG's ", name, " data inflates to more than ", kLongestInflatedText,
                     " bytes");
    }
    if (result != Z_OK) return Invalid("the PNG is damaged: its ", name, " data does not inflate");
    inflated += length;
    text.resize(length);
    return text;
  }
};

// The chunks that may have an orientation.
class PngMetadata {
 public:
  void Add(const PngChunk& chunk) {
    if (chunk.type == "eXIf") exif_ = {chunk.data};
    if (chunk.type != "tEXt" && chunk.type != "zTXt" && chunk.type != "iTXt") return;
    PngText text = {chunk.data};
    const std::string_view key = TakeUntil(text.bytes, 0);
    if (chunk.type == "zTXt" && !text.bytes.empty()) {
      text = {text.bytes.substr(1), true};
    } else if (chunk.type == "iTXt") {
      if (text.bytes.size() < 2) return;
      text = {text.bytes.substr(2), text.bytes.front() != 0};
      // The language, and the key in that language.
      for (int i = 0; i < 2; ++i) TakeUntil(text.bytes, 0);
    }
    if (key == "exif") exif_ = text;
    if (key == "Raw profile type exif") profile_ = text;
    if (key == "XML:com.adobe.xmp") xmp_ = text;
  }

  size_t scratch_bytes() const {
    size_t bytes = 0;
    for (const PngText& text : {exif_.value_or(profile_), xmp_}) {
      bytes += 2 * (text.compressed ? kLongestInflatedText : text.bytes.size());
    }
    return bytes;
  }

  absl::StatusOr<ImageOrientation> Orientation(size_t& inflated) const {
    ABSL_ASSIGN_OR_RETURN(const std::string exif,
                          exif_ ? exif_->Read("EXIF", inflated) : ReadProfile(inflated));
    ABSL_ASSIGN_OR_RETURN(const std::string xmp, xmp_.Read("XMP", inflated));
    if (const std::optional<ImageOrientation> read = ReadOrientation(exif, xmp)) return *read;
    return Invalid("the PNG is damaged: its EXIF data has no TIFF header");
  }

 private:
  // ImageMagick writes three lines of heading, and then hexadecimal digits.
  absl::StatusOr<std::string> ReadProfile(size_t& inflated) const {
    ABSL_ASSIGN_OR_RETURN(std::string text, profile_.Read("EXIF", inflated));
    std::string_view digits = text;
    for (int i = 0; i < 3; ++i) TakeUntil(digits, '\n');
    text.erase(0, text.size() - digits.size());
    std::erase_if(text, absl::ascii_isspace);
    std::string exif;
    if (absl::HexStringToBytes(text, &exif)) return exif;
    return Invalid("the PNG is damaged: its EXIF profile is not hexadecimal");
  }

  std::optional<PngText> exif_;
  PngText profile_;
  PngText xmp_;
};

absl::Status ReadPngHeader(const PngChunk& chunk, PngChunks& png) {
  if (chunk.type == "CgBI") return Invalid("expected a standard PNG, but got Apple's CgBI variant");
  if (chunk.type != "IHDR" || chunk.data.size() < 13) {
    return Invalid("the PNG is damaged: it does not start with a whole IHDR chunk");
  }
  png.size.width = ReadUnsigned(chunk.data.substr(0, 4));
  png.size.height = ReadUnsigned(chunk.data.substr(4, 4));
  const uint8_t depth = chunk.data[8];
  const uint8_t type = chunk.data[9];
  const bool whole_bytes = type == PNG_COLOR_TYPE_RGB || type == PNG_COLOR_TYPE_GRAY_ALPHA ||
                           type == PNG_COLOR_TYPE_RGB_ALPHA;
  const bool allowed = (type == PNG_COLOR_TYPE_GRAY && depth <= 16) ||
                       (type == PNG_COLOR_TYPE_PALETTE && depth <= 8) ||
                       (whole_bytes && depth >= 8 && depth <= 16);
  if (!allowed || !std::has_single_bit(depth)) {
    return Invalid("the PNG is damaged: there is no colour type ", type, " of ", depth, " bits");
  }
  if (png.size.width == 0 || png.size.height == 0) return Invalid("the PNG has no pixels");
  if (chunk.data[11] != 0) return Invalid("the PNG is damaged: its filter method is unknown");
  png.bit_depth = depth;
  png.color_type = type;
  png.interlaced = chunk.data[12] != 0;
  return absl::OkStatus();
}

// Takes the chunks before the pixels off `rest`. Returns the number of pictures in the file.
absl::StatusOr<int64_t> ReadUpToPixels(std::string_view& rest, PngChunks& png,
                                       PngMetadata& metadata) {
  int64_t frames = 0;
  bool pixels_are_a_frame = false;
  for (bool first = true;; first = false) {
    std::string_view after = rest;
    const std::optional<PngChunk> chunk = NextPngChunk(after);
    if (!chunk && rest.size() >= 8) return Invalid("the PNG is damaged: a chunk has no name");
    if (!first && chunk && chunk->type == "IDAT") return frames + (pixels_are_a_frame ? 0 : 1);
    if (!chunk || chunk->checksum.size() < 4) return Invalid("the PNG is truncated");
    const auto& [type, data, checksum, truncated] = *chunk;
    if (!HasRightChecksum(*chunk)) {
      return Invalid("the PNG is damaged: its ", type, " chunk has a wrong checksum");
    }
    rest = after;

    if (first) {
      ABSL_RETURN_IF_ERROR(ReadPngHeader(*chunk, png));
    } else if (type == "IHDR" || type == "IEND" || type == "fdAT") {
      return Invalid("the PNG is damaged: it has a stray ", type, " chunk before its pixels");
    } else if (type == "PLTE") {
      png.palette = data;
    } else if (type == "acTL") {
      frames = ReadUnsigned(data.substr(0, 4));
    } else if (type == "fcTL") {
      pixels_are_a_frame = true;
      if (data.size() < 20 || ReadUnsigned(data.substr(4, 4)) != png.size.width ||
          ReadUnsigned(data.substr(8, 4)) != png.size.height ||
          ReadUnsigned(data.substr(12, 8)) != 0) {
        return Invalid("the PNG is damaged: its first frame does not fill the picture");
      }
    }
    metadata.Add(*chunk);
  }
}

}  // namespace

absl::StatusOr<PngChunks> ReadPngChunks(std::string_view file) {
  PngChunks png;
  PngMetadata metadata;
  std::string_view rest = file.substr(8);
  ABSL_ASSIGN_OR_RETURN(const int64_t pictures, ReadUpToPixels(rest, png, metadata));
  if (png.color_type == PNG_COLOR_TYPE_PALETTE &&
      (png.palette.size() < 3 || png.palette.size() / 3 > PNG_MAX_PALETTE_LENGTH)) {
    return Invalid("the PNG is damaged: its palette has ", png.palette.size() / 3, " colours");
  }

  // From here on Pillow checks no chunk's checksum, and needs no IEND. The pixels have zlib's.
  const std::string_view from_pixels = rest;
  bool in_pixels = true;
  while (const std::optional<PngChunk> chunk = NextPngChunk(rest)) {
    if (chunk->type == "IEND" || (chunk->type == "fcTL" && pictures > 1)) break;
    if (chunk->truncated) return Invalid("the PNG is truncated");
    in_pixels &= chunk->type == "IDAT";
    if (in_pixels) png.pixels = from_pixels.substr(0, from_pixels.size() - rest.size());
    metadata.Add(*chunk);
  }
  ABSL_ASSIGN_OR_RETURN(png.orientation, metadata.Orientation(png.inflated_bytes));
  png.scratch_bytes = metadata.scratch_bytes();
  return png;
}

}  // namespace kiln
