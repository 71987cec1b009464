#include "client/cli/values/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kZipMagic = "PK";
// NumPy's own limit.
constexpr size_t kMaxRank = 64;

// NumPy's type codes, without their byte order.
constexpr std::array<std::pair<std::string_view, DType>, 12> kCodes = {{
    {"f4", DType::kFp32},
    {"f2", DType::kFp16},
    {"f8", DType::kFp64},
    {"i1", DType::kInt8},
    {"i2", DType::kInt16},
    {"i4", DType::kInt32},
    {"i8", DType::kInt64},
    {"u1", DType::kUint8},
    {"u2", DType::kUint16},
    {"u4", DType::kUint32},
    {"u8", DType::kUint64},
    {"b1", DType::kBool},
}};

struct Header {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
};

// Reads the Python literal {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  std::optional<Header> Parse() {
    Header header;
    if (!Take("{") || !Items("}", [&] { return Entry(header); })) return std::nullopt;
    if (!header.descr || !header.fortran_order || !header.shape) return std::nullopt;
    if (!absl::StripAsciiWhitespace(rest_).empty()) return std::nullopt;
    return header;
  }

 private:
  bool Take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  template <typename ReadItem>
  bool Items(std::string_view close, ReadItem read_item) {
    while (!Take(close)) {
      if (!read_item()) return false;
      if (!Take(",")) return Take(close);
    }
    return true;
  }

  std::optional<std::string_view> String() {
    const char quote = Take("'") ? '\'' : Take("\"") ? '"' : '\0';
    const size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) return std::nullopt;
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool Size(Shape& shape) {
    int64_t size = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
    if (error != std::errc() || shape.size() == kMaxRank) return false;
    rest_.remove_prefix(end - rest_.data());
    Take("L");  // Python 2's long integers.
    shape.push_back(size);
    return true;
  }

  bool Entry(Header& header) {
    const std::optional<std::string_view> key = String();
    if (!Take(":")) return false;
    if (key == "descr" && !header.descr) {
      header.descr = String();
      return header.descr.has_value();
    }
    if (key == "fortran_order" && !header.fortran_order) {
      header.fortran_order = Take("True");
      return *header.fortran_order || Take("False");
    }
    if (key == "shape" && !header.shape) {
      Shape& shape = header.shape.emplace();
      return Take("(") && Items(")", [&] { return Size(shape); });
    }
    return false;
  }

  std::string_view rest_;
};

// Removes everything before the data from `file`, and returns the header's text.
absl::StatusOr<std::string_view> TakeHeader(std::string_view& file) {
  if (file.starts_with(kZipMagic)) {
    return absl::InvalidArgumentError(
        "expected a .npy file, but this is a zip archive such as .npz: save one array with "
        "numpy.save");
  }
  if (!absl::ConsumePrefix(&file, kMagic)) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected a .npy file, but this ",
                     file.empty() ? "is empty" : "starts with " + Quoted(file.substr(0, 16))));
  }
  absl::Status truncated = absl::InvalidArgumentError("the file is truncated in its header");
  if (file.size() < 2) return truncated;
  const int major = static_cast<uint8_t>(file[0]);
  const int minor = static_cast<uint8_t>(file[1]);
  if (major < 1 || major > 3 || minor != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected .npy version 1.0, 2.0 or 3.0, but this is ", major, ".", minor));
  }
  const size_t start = major == 1 ? 4 : 6;
  if (file.size() < start) return truncated;
  size_t length = 0;
  for (size_t i = start; i-- > 2;) length = length << 8 | static_cast<uint8_t>(file[i]);
  if (file.size() - start < length) return truncated;
  const std::string_view text = file.substr(start, length);
  file.remove_prefix(start + length);
  return text;
}

absl::StatusOr<DType> ParseDescr(std::string_view descr) {
  // What ml_dtypes' bfloat16 is saved as. NumPy's own opaque type of that size is "|V2".
  if (descr == "<V2") return DType::kBf16;
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  for (const auto& [known, dtype] : kCodes) {
    if (code == known) return dtype;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "expected floats of up to 64 bits, integers or booleans, but the type is ", Quoted(descr)));
}

Tensor FromColumnMajor(const TensorSpec& spec, const char* source) {
  struct Axis {
    int64_t size;
    int64_t stride;
    int64_t index = 0;
  };
  const size_t width = ElementSize(spec.dtype);
  std::vector<Axis> axes;  // Last first.
  auto stride = static_cast<int64_t>(width);
  for (const int64_t size : spec.shape) {
    if (size != 1) axes.insert(axes.begin(), {size, stride});
    stride *= size;
  }
  Tensor tensor = Tensor::Allocate(spec);
  const std::span<std::byte> target = tensor.mutable_bytes();
  int64_t from = 0;
  for (size_t to = 0; to < target.size(); to += width) {
    std::copy_n(reinterpret_cast<const std::byte*>(source) + from, width, &target[to]);
    for (Axis& axis : axes) {
      from += axis.stride;
      if (++axis.index < axis.size) break;
      from -= axis.size * axis.stride;
      axis.index = 0;
    }
  }
  return tensor;
}

void SwapByteOrder(Tensor& tensor) {
  const size_t width = ElementSize(tensor.dtype());
  const std::span<std::byte> bytes = tensor.mutable_bytes();
  for (size_t i = 0; i < bytes.size(); i += width) std::ranges::reverse(bytes.subspan(i, width));
}

}  // namespace

bool IsNumpyFile(std::string_view file) {
  return file.starts_with(kMagic) || file.starts_with(kZipMagic);
}

absl::StatusOr<Tensor> ParseNpy(std::string_view file) {
  ABSL_ASSIGN_OR_RETURN(const std::string_view text, TakeHeader(file));
  const std::optional<Header> header = HeaderParser(text).Parse();
  if (!header) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected the header of a plain array of numbers, but it is ",
                     Quoted(absl::StripAsciiWhitespace(text))));
  }
  ABSL_ASSIGN_OR_RETURN(const DType dtype, ParseDescr(*header->descr));
  const TensorSpec spec{dtype, *header->shape};
  ABSL_ASSIGN_OR_RETURN(const size_t bytes, spec.CheckedBytes());
  if (file.size() != bytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        file.size() < bytes ? "the file is truncated: " : "the file holds more than one array: ",
        spec, " takes ", bytes, " bytes, but ", file.size(), " follow the header"));
  }
  const char* data = file.data();
  Tensor tensor = *header->fortran_order ? FromColumnMajor(spec, data) : Tensor::CopyOf(spec, data);
  if (header->descr->starts_with('>')) SwapByteOrder(tensor);
  return tensor;
}

std::string NpyHeader(const TensorSpec& spec) {
  std::string descr = "<V2";
  for (const auto& [code, dtype] : kCodes) {
    if (dtype == spec.dtype) descr = absl::StrCat(ElementSize(dtype) == 1 ? "|" : "<", code);
  }
  std::string text =
      absl::StrCat("{'descr': '", descr, "', 'fortran_order': False, 'shape': (",
                   absl::StrJoin(spec.shape, ", "), spec.rank() == 1 ? "," : "", "), }");
  // The data starts on a multiple of 64 bytes.
  text.append(63 - (kMagic.size() + 4 + text.size()) % 64, ' ');
  text += '\n';
  const std::array<char, 4> version_and_length = {1, 0, static_cast<char>(text.size()),
                                                  static_cast<char>(text.size() >> 8)};
  return absl::StrCat(kMagic, std::string_view(version_and_length.data(), 4), text);
}

}  // namespace kiln
