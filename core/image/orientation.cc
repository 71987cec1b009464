#include "core/image/orientation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "core/image/bytes.h"

namespace kiln {
namespace {

constexpr uint64_t kOrientationTag = 0x112;
constexpr size_t kTiffEntryBytes = 12;

// The size of a value of each of TIFF's types, or 0 for an unknown type.
constexpr std::array<uint64_t, 17> kTiffTypeBytes = {0, 1, 1, 2, 4, 8, 1, 1, 2,
                                                     4, 8, 4, 8, 4, 0, 0, 8};

// The first of `values`. An orientation should be a SHORT, but any type of number counts.
double FirstTiffNumber(uint64_t type, std::string_view values, bool big_endian) {
  const auto read = [&](size_t at, size_t size) {
    return ReadUnsigned(values.substr(at, size), big_endian);
  };
  switch (type) {
    case 1:  // BYTE
    case 2:  // ASCII
    case 7:  // UNDEFINED
      return 0;
    case 5:   // RATIONAL
    case 10:  // SRATIONAL
      return read(4, 4) == 0 ? 0 : static_cast<double>(read(0, 4)) / read(4, 4);
    case 11:  // FLOAT
      return std::bit_cast<float>(static_cast<uint32_t>(read(0, 4)));
    case 12:  // DOUBLE
      return std::bit_cast<double>(read(0, 8));
    default:
      return read(0, kTiffTypeBytes[type]);
  }
}

// Looks through the first directory of `tiff`, which has at least its header.
std::optional<double> ExifOrientation(std::string_view tiff) {
  const bool big_endian = tiff.front() == 'M';
  const auto read = [&](size_t at, size_t size) {
    return ReadUnsigned(tiff.substr(at, size), big_endian);
  };
  uint64_t at = read(4, 4);
  if (at + 2 > tiff.size()) return std::nullopt;
  uint64_t entries = read(at, 2);
  uint64_t claimed = 0;
  for (at += 2; entries > 0 && at + kTiffEntryBytes <= tiff.size();
       --entries, at += kTiffEntryBytes) {
    const uint64_t type = read(at + 2, 2);
    const uint64_t size = type < kTiffTypeBytes.size() ? kTiffTypeBytes[type] * read(at + 4, 4) : 0;
    uint64_t values = at + 8;
    if (size > 4) {
      claimed += size;
      if (claimed > tiff.size()) continue;
      values = read(values, 4);
      if (values + size > tiff.size()) break;
    }
    if (size > 0 && read(at, 2) == kOrientationTag) {
      return FirstTiffNumber(type, tiff.substr(values, size), big_endian);
    }
  }
  return std::nullopt;
}

int XmpOrientation(std::string_view xmp) {
  constexpr std::string_view kName = "tiff:Orientation";
  for (size_t at = xmp.find(kName); at != std::string_view::npos; at = xmp.find(kName)) {
    xmp.remove_prefix(at + kName.size());
    if ((absl::ConsumePrefix(&xmp, "=\"") || absl::ConsumePrefix(&xmp, ">")) && !xmp.empty() &&
        absl::ascii_isdigit(xmp.front())) {
      return xmp.front() - '0';
    }
  }
  return 1;
}

}  // namespace

std::optional<ImageOrientation> ReadOrientation(std::string_view exif, std::string_view xmp) {
  using std::string_view_literals::operator""sv;
  // Some programs write the prefix twice, and some swap the bytes of TIFF's 42.
  for (int i = 0; i < 2; ++i) absl::ConsumePrefix(&exif, "Exif\0\0"sv);
  constexpr std::array kHeaders = {"MM\0*"sv, "II*\0"sv, "MM*\0"sv, "II\0*"sv, "MM\0+"sv};

  std::optional<double> number;
  if (!exif.empty()) {
    if (exif.size() < 8 || std::ranges::count(kHeaders, exif.substr(0, 4)) == 0) {
      return std::nullopt;
    }
    number = ExifOrientation(exif);
  }
  if (!number) number = XmpOrientation(xmp);

  const auto is = [&](auto... any) { return ((*number == any) || ...); };
  return ImageOrientation{.reverses_rows = is(3, 4, 6, 7),
                          .reverses_columns = is(2, 3, 7, 8),
                          .transposes = is(5, 6, 7, 8)};
}

}  // namespace kiln
