// Decodes a PNG with libpng. As in Pillow, transparency, gamma and colour profiles change nothing.

#include <png.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstring>
#include <new>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "core/errors/invalid.h"
#include "core/image/decoder.h"
#include "core/image/format.h"
#include "core/image/png_chunks.h"

namespace kiln {
namespace {

// libpng's own default. It bounds a row's memory, and the resize's weights.
constexpr int64_t kLongestPngSide = 1'000'000;
// libpng inflates all that follows the last row, in search of the checksum. It gets this much.
constexpr size_t kMostBytesAfterPixels = 16 << 10;

// Turns libpng's rows, which have at least a byte for each sample, into grey or RGB bytes.
class PngColors {
 public:
  explicit PngColors(const PngChunks& png)
      : channels_((png.color_type & PNG_COLOR_MASK_COLOR) != 0 ? 3 : 1),
        sample_bytes_(png.bit_depth == 16 ? 2 : 1),
        indexed_(png.color_type == PNG_COLOR_TYPE_PALETTE || png.bit_depth < 8) {
    const int alphas = (png.color_type & PNG_COLOR_MASK_ALPHA) != 0 ? 1 : 0;
    pixel_bytes_ = indexed_ ? 1 : (channels_ + alphas) * sample_bytes_;
    if (png.color_type == PNG_COLOR_TYPE_PALETTE) {
      // An index beyond the palette is black.
      std::memcpy(table_.data(), png.palette.data(), png.palette.size() / 3 * 3);
    } else if (indexed_) {
      const int white = (1 << png.bit_depth) - 1;
      for (int level = 0; level <= white; ++level) table_[level] = level * 255 / white;
    }
  }

  int channels() const { return channels_; }
  int pixel_bytes() const { return pixel_bytes_; }
  bool changes_nothing() const { return !indexed_ && pixel_bytes_ == channels_; }

  // Writes every `step`th pixel of `to`.
  void Convert(const uint8_t* from, int64_t count, uint8_t* to, int64_t step) const {
    if (channels_ == 1) {
      ConvertTo<1>(from, count, to, step);
    } else {
      ConvertTo<3>(from, count, to, step);
    }
  }

 private:
  template <int kChannels>
  void ConvertTo(const uint8_t* from, int64_t count, uint8_t* to, int64_t step) const {
    const auto for_each = [=, stride = pixel_bytes_](auto sample) {
      for (int64_t x = 0; x < count; ++x) {
        for (int c = 0; c < kChannels; ++c) {
          to[x * step * kChannels + c] = sample(from + x * stride, c);
        }
      }
    };
    if (indexed_) {
      for_each([this](const uint8_t* pixel, int c) { return table_[*pixel * kChannels + c]; });
    } else if (sample_bytes_ == 1) {
      for_each([](const uint8_t* pixel, int c) { return pixel[c]; });
    } else if (pixel_bytes_ == 2) {
      // Pillow clips 16-bit grey to 255, though it keeps the high byte of every other type.
      for_each([](const uint8_t* pixel, int) { return pixel[0] == 0 ? pixel[1] : 255; });
    } else {
      for_each([](const uint8_t* pixel, int c) { return pixel[2 * c]; });
    }
  }

  int channels_;
  int sample_bytes_;
  bool indexed_;
  int pixel_bytes_ = 0;
  std::array<uint8_t, 3 * 256> table_ = {};
};

// A signature and an IHDR chunk for libpng, with no checksum. It calls a palette's indices grey.
std::string PlainPngHeader(const PngChunks& png) {
  std::string header("\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR", 16);
  header.resize(33);
  auto* fields = reinterpret_cast<png_bytep>(&header[16]);
  png_save_uint_32(fields, png.size.width);
  png_save_uint_32(fields + 4, png.size.height);
  fields[8] = png.bit_depth;
  fields[9] = png.color_type == PNG_COLOR_TYPE_PALETTE ? PNG_COLOR_TYPE_GRAY : png.color_type;
  fields[12] = png.interlaced ? PNG_INTERLACE_ADAM7 : PNG_INTERLACE_NONE;
  return header;
}

class PngDecoder final : public ImageDecoder {
 public:
  explicit PngDecoder(const PngChunks& png)
      : colors_(png),
        interlaced_(png.interlaced),
        plain_header_(PlainPngHeader(png)),
        unread_{plain_header_, png.pixels} {
    const auto [height, width] = png.size;
    header_ = {.format = kPngFormat,
               .size = png.size,
               .channels = colors_.channels(),
               .orientation = png.orientation};
    header_.scratch_bytes = (128 << 10) + png.scratch_bytes +
                            4 * (width + 8) * (colors_.pixel_bytes() + 1) +
                            (interlaced_ ? (height + 1) / 2 * width * colors_.channels() : 0);
    header_.inflated_bytes = png.inflated_bytes;
    header_.work = height * RowWork(width) + 15 * png.pixels.size();
  }

  ~PngDecoder() override { png_destroy_read_struct(&png_, &info_, nullptr); }

  absl::Status Decode(RowSink sink, ImagePacer& pacer) override {
    pacer_ = &pacer;
    ABSL_RETURN_IF_ERROR(Start());
    const auto [height, width] = header_.size;
    const int64_t row_bytes = width * colors_.channels();
    raw_.resize(width * colors_.pixel_bytes());
    std::vector<uint8_t> row(row_bytes);
    // Six passes make the even rows of an interlaced picture, and the seventh is its odd rows.
    std::vector<uint8_t> even_rows;
    if (interlaced_) {
      even_rows.resize((height + 1) / 2 * row_bytes);
      ABSL_RETURN_IF_ERROR(ReadEvenRows(even_rows.data()));
    }
    for (int64_t y = 0; y < height; ++y) {
      if (interlaced_ && y % 2 == 0) {
        ABSL_RETURN_IF_ERROR(sink(&even_rows[y / 2 * row_bytes]));
        continue;
      }
      ABSL_RETURN_IF_ERROR(ReadRow(width));
      if (!colors_.changes_nothing()) colors_.Convert(raw_.data(), width, row.data(), 1);
      ABSL_RETURN_IF_ERROR(sink(colors_.changes_nothing() ? raw_.data() : row.data()));
    }
    return absl::OkStatus();
  }

 private:
  static PngDecoder& Of(png_structp png) {
    return *static_cast<PngDecoder*>(png_get_error_ptr(png));
  }

  int64_t RowWork(int64_t width) const { return 200 + 6 * width * colors_.pixel_bytes(); }

  absl::Status Start() {
    const auto [height, width] = header_.size;
    rows_left_ = interlaced_ ? 0 : height;
    for (int pass = 0; interlaced_ && pass < PNG_INTERLACE_ADAM7_PASSES; ++pass) {
      if (PNG_PASS_COLS(width, pass) > 0) rows_left_ += PNG_PASS_ROWS(height, pass);
    }
    return Call([&] {
      png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, OnError, OnWarning);
      info_ = png_create_info_struct(png_);
      if (info_ == nullptr) throw std::bad_alloc();
      png_set_read_fn(png_, nullptr, [](png_structp png, png_bytep to, size_t count) {
        if (!Of(png).Feed(to, count)) Of(png).Leave();
      });
      png_set_crc_action(png_, PNG_CRC_QUIET_USE, PNG_CRC_QUIET_USE);
      // Some encoders state a smaller window than they use.
      png_set_option(png_, PNG_MAXIMUM_INFLATE_WINDOW, PNG_OPTION_ON);
      png_read_info(png_, info_);
      png_set_packing(png_);
      png_set_read_user_transform_fn(
          png_, [](png_structp png, png_row_infop, png_bytep) { --Of(png).rows_left_; });
    });
  }

  absl::Status ReadEvenRows(uint8_t* rows) {
    const auto [height, width] = header_.size;
    for (int pass = 0; pass < PNG_INTERLACE_ADAM7_PASSES - 1; ++pass) {
      const int64_t count = PNG_PASS_COLS(width, pass);
      for (int64_t i = 0; count > 0 && i < PNG_PASS_ROWS(height, pass); ++i) {
        ABSL_RETURN_IF_ERROR(ReadRow(count));
        const int64_t first = PNG_ROW_FROM_PASS_ROW(i, pass) / 2 * width + PNG_PASS_START_COL(pass);
        colors_.Convert(raw_.data(), count, rows + first * colors_.channels(),
                        PNG_PASS_COL_OFFSET(pass));
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadRow(int64_t width) {
    ABSL_RETURN_IF_ERROR(pacer_->Spend(RowWork(width)));
    return Call([&] { png_read_row(png_, raw_.data(), nullptr); });
  }

  // Runs `calls` to libpng. Leave() jumps out of it, so it must hold nothing with a destructor.
  template <typename Calls>
  absl::Status Call(const Calls& calls) {
    if (setjmp(exit_) == 0) calls();
    return status_;
  }

  [[noreturn]] void Leave() { std::longjmp(exit_, 1); }

  void Fail(std::string_view why) { status_.Update(Invalid("the PNG cannot be decoded: ", why)); }

  [[noreturn]] static void OnError(png_structp png, png_const_charp message) {
    Of(png).Fail(message);
    Of(png).Leave();
  }

  // After the last row, libpng only warns of a wrong checksum. Data to spare does no harm.
  static void OnWarning(png_structp png, png_const_charp message) {
    if (Of(png).rows_left_ == 0 && !absl::StrContains(message, "Too much image data") &&
        !absl::StrContains(message, "Extra compressed data")) {
      Of(png).Fail(message);
    }
  }

  // False if libpng is to stop, which is no failure once it has given every row.
  bool Feed(uint8_t* to, size_t count) {
    std::string_view& from = unread_[unread_[0].empty() ? 1 : 0];
    if (rows_left_ == 0) from = from.substr(0, kMostBytesAfterPixels);
    if (count > from.size()) {
      if (rows_left_ > 0) status_.Update(Invalid("the PNG is truncated"));
      return false;
    }
    std::memcpy(to, from.data(), count);
    from.remove_prefix(count);
    status_.Update(pacer_->Spend(count));
    return status_.ok();
  }

  PngColors colors_;
  bool interlaced_;
  std::string plain_header_;
  // What libpng reads: that header, and then the pixels' chunks.
  std::array<std::string_view, 2> unread_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  std::jmp_buf exit_ = {};
  // Counts the rows of every pass.
  int64_t rows_left_ = 0;
  std::vector<uint8_t> raw_;
  ImagePacer* pacer_ = nullptr;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ImageDecoder>> OpenPng(std::string_view file, int64_t max_pixels) {
  ABSL_ASSIGN_OR_RETURN(const PngChunks png, ReadPngChunks(file));
  ABSL_RETURN_IF_ERROR(CheckImagePixels("the PNG", png.size, max_pixels));
  if (std::max(png.size.width, png.size.height) > kLongestPngSide) {
    return Invalid("the PNG has ", png.size.width, " x ", png.size.height,
                   " pixels, but a side may have at most ", kLongestPngSide);
  }
  return std::make_unique<PngDecoder>(png);
}

}  // namespace kiln
