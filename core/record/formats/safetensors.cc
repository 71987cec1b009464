// safetensors: a u64 length, a JSON header of that length, then the data without gaps.
//
//   header {path: {dtype, shape, data_offsets}, ..., __metadata__: {key: text, ...}}

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/record/formats/data_section.h"
#include "core/record/formats/readers.h"
#include "core/tensor/text.h"

namespace kiln {
namespace {

constexpr std::string_view kMetadataKey = "__metadata__";

// Burn's names for its types are those of safetensors, but for this one.
constexpr std::string_view kBoolName = "BOOL";

absl::StatusOr<BurnType> FindType(const Field* field) {
  const std::string* name = field == nullptr ? nullptr : field->As<std::string>();
  if (name == nullptr) return absl::InvalidArgumentError("its dtype must be the name of a type");
  if (*name == kBoolName) return BurnType{DType::kBool};
  absl::StatusOr<BurnType> type = FindBurnType(*name);
  if (type.ok() && type->dtype != DType::kBool && type->alias == DTypeAlias::kNone) return type;
  return absl::UnimplementedError(absl::StrCat(
      "its dtype is ", Quoted(*name), "; Kiln reads F16, BF16, F32, F64, BOOL and integers"));
}

class HeaderSchema : public Schema {
 public:
  explicit HeaderSchema(DataSection& section) : section_(section) {}

  Folded Fold(std::string_view path, size_t depth, std::span<Field> fields) override {
    if (depth != 1 || path == kMetadataKey) return std::nullopt;
    ABSL_ASSIGN_OR_RETURN(const BurnType type, FindType(FindField(fields, "dtype")));
    ABSL_RETURN_IF_ERROR(section_.Describe(path, type, fields));
    return RecordNode::TensorIndex{};
  }

  absl::Status Locate(std::string_view path, const absl::Status& status) const override {
    return path.empty() || path.starts_with(kMetadataKey) ? status : AboutTensor(path, status);
  }

 private:
  DataSection& section_;
};

absl::Status ReadHeader(std::string_view text, DataSection& section, RecordBuilder& builder) {
  HeaderSchema schema(section);
  ABSL_ASSIGN_OR_RETURN(const RecordNode header,
                        ParseJson(text, Document(schema, builder.limits())));
  for (const RecordNode& member : header.children()) {
    if (member.key == kMetadataKey) {
      ABSL_ASSIGN_OR_RETURN(builder.metadata(), GetMetadata(member, kMetadataKey));
    } else if (member.As<RecordNode::TensorIndex>() == nullptr) {
      return AboutTensor(member.key,
                         absl::InvalidArgumentError("expected its dtype, shape and data_offsets"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Record> ReadSafetensors(const Bytes& content, RecordBuilder builder) {
  ABSL_ASSIGN_OR_RETURN(const std::string_view header,
                        GetHeader(content, 8, LoadLittleEndian<uint64_t>(content.view())));
  DataSection section(builder);
  ABSL_RETURN_IF_ERROR(ReadHeader(header, section, builder));
  ABSL_RETURN_IF_ERROR(section.AddTensors(content.Share(content.view().substr(8 + header.size()))));
  if (section.tensor_bytes() < section.size()) {
    return absl::InvalidArgumentError(absl::StrCat(section.size() - section.tensor_bytes(),
                                                   " bytes of its data belong to no tensor"));
  }
  return std::move(builder).FinishFromPaths();
}

}  // namespace kiln
