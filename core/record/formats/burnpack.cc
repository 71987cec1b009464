// Burnpack: "NRUB", a u16 version, a u32 length, a CBOR header of that length, then the data.
//
//   header {tensors: {path: {dtype, shape, data_offsets, param_id}, ...},
//           metadata: {key: text, ...}, scalars: {path: {Int | UInt | Float | Bool: value}, ...}}

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/record/formats/data_section.h"
#include "core/record/formats/readers.h"
#include "core/tensor/text.h"

namespace kiln {
namespace {

constexpr uint16_t kVersion = 1;
constexpr size_t kHeaderStart = 10;
constexpr size_t kAlignment = 256;

size_t Aligned(size_t offset) { return (offset + kAlignment - 1) / kAlignment * kAlignment; }

Schema::Folded FoldScalar(std::span<Field> fields) {
  if (fields.size() == 1) {
    const Field& field = fields[0];
    const auto* whole = field.As<uint64_t>();
    if (field.key == "Int" && whole != nullptr && std::in_range<int64_t>(*whole)) {
      return static_cast<int64_t>(*whole);
    }
    if ((field.key == "Int" && field.As<int64_t>() != nullptr) ||
        (field.key == "UInt" && whole != nullptr) ||
        (field.key == "Float" && field.As<double>() != nullptr) ||
        (field.key == "Bool" && field.As<bool>() != nullptr)) {
      return field.value;
    }
  }
  return absl::InvalidArgumentError("expected one Int, UInt, Float or Bool");
}

class HeaderSchema : public Schema {
 public:
  explicit HeaderSchema(DataSection& section) : section_(section) {}

  Folded Fold(std::string_view path, size_t depth, std::span<Field> fields) override {
    if (depth != 2) return std::nullopt;
    if (path.starts_with("scalars.")) return FoldScalar(fields);
    if (!absl::ConsumePrefix(&path, "tensors.")) return std::nullopt;
    ABSL_ASSIGN_OR_RETURN(const BurnType type, FindBurnType(FindField(fields, "dtype")));
    std::string id;
    if (const Field* number = FindField(fields, "param_id");
        number != nullptr && number->As<RecordNode::Nil>() == nullptr) {
      if (number->As<uint64_t>() == nullptr) {
        return absl::InvalidArgumentError("its param_id must be a whole number");
      }
      id = FormatId(*number->As<uint64_t>());
    }
    ABSL_RETURN_IF_ERROR(section_.Describe(path, type, fields, std::move(id)));
    return RecordNode::TensorIndex{};
  }

  absl::Status Locate(std::string_view path, const absl::Status& status) const override {
    if (absl::ConsumePrefix(&path, "tensors.")) return AboutTensor(path, status);
    if (absl::ConsumePrefix(&path, "scalars.")) {
      return About(absl::StrCat("scalar ", Quoted(path)), status);
    }
    return status;
  }

 private:
  DataSection& section_;
};

// Returns the scalars.
absl::StatusOr<std::vector<RecordNode>> ReadHeader(std::string_view cbor, DataSection& section,
                                                   RecordBuilder& builder) {
  HeaderSchema schema(section);
  ABSL_ASSIGN_OR_RETURN(const RecordNode header,
                        ParseCbor(cbor, Document(schema, builder.limits())));
  const RecordNode* tensors = header.Find("tensors");
  if (tensors == nullptr || tensors->As<RecordNode::Map>() == nullptr) {
    return absl::InvalidArgumentError("its header has no map of tensors");
  }
  for (const RecordNode& member : tensors->children()) {
    if (member.As<RecordNode::TensorIndex>() != nullptr) continue;
    return AboutTensor(member.key,
                       absl::InvalidArgumentError("expected its dtype, shape and data_offsets"));
  }
  if (const RecordNode* metadata = header.Find("metadata")) {
    ABSL_ASSIGN_OR_RETURN(builder.metadata(), GetMetadata(*metadata, "metadata"));
  }
  const RecordNode* scalars = header.Find("scalars");
  if (scalars == nullptr) return std::vector<RecordNode>();
  return std::vector<RecordNode>(scalars->children().begin(), scalars->children().end());
}

// Up to 0.20.0-pre.4 the data follows the header at once and has no gaps. Later files align it,
// under the same version number, so only the length tells. An aligned file that has lost just as
// many bytes as it has padding would pass for an early one, but for that padding being zero.
bool IsUnaligned(std::string_view content, size_t header_end, const DataSection& section,
                 const RecordMetadata& metadata) {
  if (content.size() - header_end != section.size()) return false;
  if (section.tensor_bytes() != section.size()) return false;
  const std::string_view padding = content.substr(header_end, Aligned(header_end) - header_end);
  const auto version = std::ranges::find(metadata, "version", &RecordMetadata::value_type::first);
  return padding.find_first_not_of('\0') != std::string_view::npos || section.size() == 0 ||
         (version != metadata.end() &&
          (version->second.starts_with("0.19.") || version->second.starts_with("0.20.0-pre")));
}

}  // namespace

absl::StatusOr<Record> ReadBurnpack(const Bytes& content, RecordBuilder builder) {
  const std::string_view file = content.view();
  if (file.size() < kHeaderStart) {
    return absl::InvalidArgumentError("the file is truncated before its header");
  }
  if (const auto version = LoadLittleEndian<uint16_t>(file.substr(4)); version != kVersion) {
    return absl::UnimplementedError(
        absl::StrCat("it is burnpack version ", version, ", and Kiln reads version ", kVersion));
  }
  ABSL_ASSIGN_OR_RETURN(
      const std::string_view header,
      GetHeader(content, kHeaderStart, LoadLittleEndian<uint32_t>(file.substr(6))));
  DataSection section(builder);
  ABSL_ASSIGN_OR_RETURN(const std::vector<RecordNode> scalars,
                        ReadHeader(header, section, builder));

  size_t start = kHeaderStart + header.size();
  if (!IsUnaligned(file, start, section, builder.metadata())) start = Aligned(start);
  ABSL_RETURN_IF_ERROR(
      section.AddTensors(content.Share(file.substr(std::min(start, file.size())))));
  return std::move(builder).FinishFromPaths(scalars);
}

}  // namespace kiln
