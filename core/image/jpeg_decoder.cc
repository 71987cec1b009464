// Decodes a JPEG with libjpeg-turbo, at the settings that Pillow leaves it with.

#include <algorithm>
#include <bit>
#include <csetjmp>
#include <cstdio>
#include <new>
#include <vector>

// It needs <cstdio>.
#include <jpeglib.h>
// Its codes depend on the version that <jpeglib.h> defines.
#include <jerror.h>

#include "absl/status/status_macros.h"
#include "core/errors/invalid.h"
#include "core/image/decoder.h"
#include "core/image/format.h"
#include "core/image/jpeg_markers.h"

namespace kiln {
namespace {

// Each scan may visit every pixel, at the cost of a few bytes. Encoders write about ten.
constexpr int kMostJpegScans = 100;

absl::Status TruncatedJpeg() { return Invalid("the JPEG is truncated"); }

// Pillow takes the inks to be inverted, as Adobe writes them, whether or not Adobe's marker is
// there.
void InvertedCmykToRgb(uint8_t* row, int64_t width) {
  for (int64_t x = 0; x < width; ++x) {
    const int white = row[4 * x + 3];
    for (int c = 0; c < 3; ++c) {
      row[3 * x + c] = white - ((255 - row[4 * x + c]) * white + 127) / 255;
    }
  }
}

class JpegDecoder final : public ImageDecoder {
 public:
  explicit JpegDecoder(std::string_view file) : file_(file) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = [](j_common_ptr jpeg) { Of(jpeg).Leave(); };
    errors_.emit_message = [](j_common_ptr jpeg, int level) {
      if (level < 0 && LosesPixels(jpeg->err->msg_code)) Of(jpeg).Leave();
    };
    progress_.progress_monitor = [](j_common_ptr jpeg) {
      if (!Of(jpeg).MayGoOn()) Of(jpeg).Leave();
    };
    // At the end of the file libjpeg's own source makes up the rest. This one has it suspend.
    source_.next_input_byte = reinterpret_cast<const JOCTET*>(file.data());
    source_.bytes_in_buffer = file.size();
    source_.init_source = source_.term_source = [](j_decompress_ptr) {};
    source_.fill_input_buffer = [](j_decompress_ptr) -> boolean { return FALSE; };
    source_.skip_input_data = [](j_decompress_ptr jpeg, long count) {
      const size_t skipped = std::clamp<long>(count, 0, jpeg->src->bytes_in_buffer);
      jpeg->src->next_input_byte += skipped;
      jpeg->src->bytes_in_buffer -= skipped;
    };
    source_.resync_to_restart = jpeg_resync_to_restart;
  }

  ~JpegDecoder() override { jpeg_destroy_decompress(&jpeg_); }

  absl::Status ReadHeader(int64_t max_pixels) {
    int found = JPEG_SUSPENDED;
    const absl::Status status = Call([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.src = &source_;
      do {
        found = jpeg_read_header(&jpeg_, FALSE);
      } while (found == JPEG_HEADER_TABLES_ONLY);
    });
    header_.format = kJpegFormat;
    header_.size = {.height = jpeg_.image_height, .width = jpeg_.image_width};
    ABSL_RETURN_IF_ERROR(CheckImagePixels("the JPEG", header_.size, max_pixels));
    if (header_.size.pixels() > 0 && jpeg_.data_precision != 8) {
      return Invalid("expected an 8-bit JPEG, but got a ", jpeg_.data_precision, "-bit JPEG");
    }
    ABSL_RETURN_IF_ERROR(status);
    if (found == JPEG_SUSPENDED) return TruncatedJpeg();
    if (jpeg_.out_color_space == JCS_UNKNOWN) {
      return Invalid("expected a JPEG with 1, 3 or 4 components, but got ", jpeg_.num_components);
    }
    header_.channels = jpeg_.num_components == 1 ? 1 : 3;
    ABSL_ASSIGN_OR_RETURN(header_.orientation, ReadJpegOrientation(file_));

    buffered_ = jpeg_has_multiple_scans(&jpeg_) != FALSE;
    if (buffered_) scans_ = CountJpegScans(file_);
    if (scans_ > kMostJpegScans) {
      return Invalid("the JPEG has ", scans_, " scans, but may have at most ", kMostJpegScans);
    }
    Estimate();
    return absl::OkStatus();
  }

  absl::Status Decode(RowSink sink, ImagePacer& pacer) override {
    pacer_ = &pacer;
    jpeg_.progress = &progress_;
    // This reads every scan of a file that has several.
    bool complete = false;
    ABSL_RETURN_IF_ERROR(Call([&] { complete = jpeg_start_decompress(&jpeg_) != FALSE; }));
    if (!complete) return TruncatedJpeg();
    if (buffered_ && std::popcount(scanned_components_) < jpeg_.num_components) {
      return Invalid("the JPEG is damaged: one of its components has no scan");
    }
    jpeg_.progress = nullptr;

    std::vector<uint8_t> buffer(header_.size.width * jpeg_.num_components);
    uint8_t* row = buffer.data();
    for (int64_t y = 0; y < header_.size.height; ++y) {
      ABSL_RETURN_IF_ERROR(Call([&] { complete = jpeg_read_scanlines(&jpeg_, &row, 1) == 1; }));
      if (!complete) return TruncatedJpeg();
      if (jpeg_.num_components == 4) InvertedCmykToRgb(row, header_.size.width);
      ABSL_RETURN_IF_ERROR(pacer.Spend(100 + 2 * buffer.size()));
      ABSL_RETURN_IF_ERROR(sink(row));
    }
    // With every pixel read, the last marker may be missing.
    return Call([&] { jpeg_finish_decompress(&jpeg_); });
  }

 private:
  static JpegDecoder& Of(j_common_ptr jpeg) {
    return *static_cast<JpegDecoder*>(jpeg->client_data);
  }

  // After these warnings libjpeg fills part of the picture with grey or with noise.
  static bool LosesPixels(int warning) {
    return warning == JWRN_HIT_MARKER || warning == JWRN_MUST_RESYNC ||
           warning == JWRN_HUFF_BAD_CODE || warning == JWRN_ARITH_BAD_CODE;
  }

  // Runs `calls` to libjpeg. Leave() jumps out of it, so it must hold nothing with a destructor.
  template <typename Calls>
  absl::Status Call(const Calls& calls) {
    if (setjmp(exit_) != 0) return Failure();
    calls();
    return absl::OkStatus();
  }

  [[noreturn]] void Leave() { std::longjmp(exit_, 1); }

  absl::Status Failure() {
    if (!stopped_.ok()) return stopped_;
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    if (errors_.msg_code == JERR_CANT_SUSPEND) return TruncatedJpeg();
    char message[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), message);
    return Invalid("the JPEG cannot be decoded: ", message);
  }

  // Called for each row of blocks in each scan.
  bool MayGoOn() {
    for (int i = 0; i < jpeg_.comps_in_scan; ++i) {
      scanned_components_ |= 1U << jpeg_.cur_comp_info[i]->component_index;
    }
    stopped_ = jpeg_.input_scan_number > scans_
                   ? Invalid("the JPEG is damaged: a scan starts inside another segment")
                   : pacer_->Spend(32 * header_.size.width);
    return stopped_.ok();
  }

  void Estimate() {
    // Blocks may reach this far beyond the picture.
    constexpr int64_t kMargin = DCTSIZE * MAX_SAMP_FACTOR;
    const auto [height, width] = header_.size;
    int64_t samples = 0;
    for (int c = 0; c < jpeg_.num_components; ++c) {
      const jpeg_component_info& component = jpeg_.comp_info[c];
      samples += (width * component.h_samp_factor / jpeg_.max_h_samp_factor + kMargin) *
                 (height * component.v_samp_factor / jpeg_.max_v_samp_factor + kMargin);
    }
    // The tables, a copy of the EXIF data, a few rows of blocks, and perhaps every coefficient.
    header_.scratch_bytes = (256 << 10) + 2 * (file_.size() - source_.bytes_in_buffer) +
                            2 * kMargin * (width + 2 * kMargin) * jpeg_.num_components +
                            (buffered_ ? samples * sizeof(JCOEF) + 64 * height : 0);
    const int64_t per_byte = jpeg_.arith_code != FALSE ? 200 : buffered_ ? 60 : 20;
    header_.work = samples * (3 + scans_) + per_byte * file_.size();
  }

  std::string_view file_;
  jpeg_decompress_struct jpeg_ = {};
  jpeg_error_mgr errors_ = {};
  jpeg_source_mgr source_ = {};
  jpeg_progress_mgr progress_ = {};
  std::jmp_buf exit_ = {};
  // Whether libjpeg holds the whole picture's coefficients.
  bool buffered_ = false;
  int64_t scans_ = 1;
  // A bit for each.
  unsigned scanned_components_ = 0;
  ImagePacer* pacer_ = nullptr;
  absl::Status stopped_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ImageDecoder>> OpenJpeg(std::string_view file, int64_t max_pixels) {
  auto decoder = std::make_unique<JpegDecoder>(file);
  ABSL_RETURN_IF_ERROR(decoder->ReadHeader(max_pixels));
  return decoder;
}

}  // namespace kiln
