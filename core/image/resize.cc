#include "core/image/resize.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/image/kernels.h"

namespace kiln {
namespace {

// The room for a row: an odd number of cache lines, so that a column does not crowd one cache set.
int64_t RowPitch(int64_t bytes) { return ((bytes + 63) / 64 | 1) * 64; }

// Blends rows, from a ring of the latest.
class DownPass {
 public:
  // An upper bound on its memory.
  static size_t Bytes(const ResizeAxis& axis, int64_t row_bytes) {
    return (axis.MostTaps() + 1) * RowPitch(row_bytes);
  }

  DownPass(const ResizeTaps& taps, int64_t row_bytes, ImagePacer& pacer)
      : taps_(taps), row_bytes_(row_bytes), pitch_(RowPitch(row_bytes)), pacer_(pacer) {
    for (int64_t i = 0; i < taps.size(); ++i) {
      capacity_ = std::max(capacity_, std::ssize(taps.weights(i)));
    }
    ring_.resize(capacity_ * pitch_);
    blended_.resize(pitch_);
  }

  absl::Status Add(const uint8_t* row, RowSink sink) {
    std::memcpy(&ring_[added_++ % capacity_ * pitch_], row, row_bytes_);
    for (; made_ < taps_.size(); ++made_) {
      const std::span<const int32_t> weights = taps_.weights(made_);
      if (taps_.start(made_) + std::ssize(weights) > added_) break;
      BlendRows(ring_, pitch_, taps_.start(made_) % capacity_, weights, blended_.data());
      ABSL_RETURN_IF_ERROR(pacer_.Spend(pitch_ * weights.size() / 4));
      ABSL_RETURN_IF_ERROR(sink(blended_.data()));
    }
    return absl::OkStatus();
  }

 private:
  const ResizeTaps& taps_;
  int64_t row_bytes_;
  int64_t pitch_;
  ImagePacer& pacer_;
  int64_t capacity_ = 1;
  std::vector<uint8_t> ring_;
  std::vector<uint8_t> blended_;
  int64_t added_ = 0;
  int64_t made_ = 0;
};

// Blends columns. It transposes a strip of rows, so that each column becomes a short row, and
// vectors are full however few taps there are.
class AcrossPass {
 public:
  // An upper bound on its memory.
  static size_t Bytes(const ResizeAxis& axis, int channels) {
    return 2 * kResizeBlock * (RowPitch(axis.from * channels) + RowPitch(axis.count * channels));
  }

  // It is to get `rows` rows.
  AcrossPass(const ResizeTaps& taps, int channels, int64_t rows, ImagePacer& pacer)
      : taps_(taps),
        channels_(channels),
        rows_left_(rows),
        pacer_(pacer),
        in_(taps.used() * channels),
        out_(taps.size() * channels) {}

  absl::Status Add(const uint8_t* row, RowSink sink) {
    std::memcpy(&in_.rows[filled_++ * in_.pitch], row, taps_.used() * channels_);
    if (--rows_left_ > 0 && filled_ < kResizeBlock) return absl::OkStatus();

    const int64_t column_bytes = channels_ * kResizeBlock;
    TransposeBytes(in_.rows.data(), kResizeBlock, in_.pitch, in_.columns.data());
    int64_t blended = 0;
    for (int64_t x = 0; x < taps_.size(); ++x) {
      BlendRows(in_.columns, column_bytes, taps_.start(x), taps_.weights(x),
                &out_.columns[x * column_bytes]);
      blended += column_bytes * std::ssize(taps_.weights(x));
    }
    TransposeBytes(out_.columns.data(), out_.pitch, kResizeBlock, out_.rows.data());
    ABSL_RETURN_IF_ERROR(pacer_.Spend(blended / 4));
    for (int64_t y = 0; y < filled_; ++y) ABSL_RETURN_IF_ERROR(sink(&out_.rows[y * out_.pitch]));
    filled_ = 0;
    return absl::OkStatus();
  }

 private:
  struct Strip {
    explicit Strip(int64_t row_bytes)
        : pitch(RowPitch(row_bytes)), rows(kResizeBlock * pitch), columns(rows.size()) {}

    int64_t pitch;
    // [kResizeBlock, pitch], and its transposition.
    std::vector<uint8_t> rows;
    std::vector<uint8_t> columns;
  };

  const ResizeTaps& taps_;
  int channels_;
  int64_t rows_left_;
  ImagePacer& pacer_;
  Strip in_;
  Strip out_;
  int64_t filled_ = 0;
};

}  // namespace

size_t ImageResize::ScratchBytes() const {
  return ResizeTaps::Bytes(across) + ResizeTaps::Bytes(down) + AcrossPass::Bytes(across, channels) +
         DownPass::Bytes(down, (across_first ? across.count : across.from) * channels);
}

int64_t ImageResize::Work() const {
  const int64_t across_taps = across.count * across.MostTaps();
  const int64_t down_taps = down.count * down.MostTaps();
  const int64_t products = across_taps * ((across_first ? down.from : down.count) + kResizeBlock) +
                           down_taps * (across_first ? across.count : across.from);
  return 50 * (across_taps + down_taps) + across.first + down.first + products * channels / 2;
}

absl::Status ImageResize::Run(absl::FunctionRef<absl::Status(RowSink)> source, RowSink sink,
                              ImagePacer& pacer) const {
  ABSL_ASSIGN_OR_RETURN(const ResizeTaps columns, ResizeTaps::Create(across, pacer));
  ABSL_ASSIGN_OR_RETURN(const ResizeTaps rows, ResizeTaps::Create(down, pacer));
  AcrossPass across_pass(columns, channels, across_first ? rows.used() : rows.size(), pacer);
  DownPass down_pass(rows, (across_first ? columns.size() : columns.used()) * channels, pacer);

  int64_t next = -rows.skipped();
  return source([&](const uint8_t* row) {
    const int64_t y = next++;
    if (y < 0 || y >= rows.used()) return absl::OkStatus();
    row += columns.skipped() * channels;
    if (across_first) {
      return across_pass.Add(row, [&](const uint8_t* made) { return down_pass.Add(made, sink); });
    }
    return down_pass.Add(row, [&](const uint8_t* made) { return across_pass.Add(made, sink); });
  });
}

}  // namespace kiln
