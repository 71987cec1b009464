// safetensors: a u64 length, a JSON header of that length, then the data without gaps.
//
//   header {path: {dtype, shape, data_offsets}, ..., __metadata__: {key: text, ...}}

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/errors/quote.h"
#include "core/record/formats/data_section.h"
#include "core/record/formats/flat_record.h"
#include "core/record/formats/readers.h"
#include "core/record/formats/writers.h"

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

class SafetensorsSchema : public Schema {
 public:
  explicit SafetensorsSchema(DataSection& section) : section_(section) {}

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

absl::Status ReadJsonHeader(std::string_view text, DataSection& section, RecordBuilder& builder) {
  SafetensorsSchema schema(section);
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

std::string MakeJsonHeader(const FlatRecord& flat, std::optional<Precision> precision) {
  std::vector<std::string> members;
  if (!flat.metadata.empty()) {
    const auto append_pair = [](std::string* out, const auto& pair) {
      absl::StrAppend(out, JsonString(pair.first), ":", JsonString(pair.second));
    };
    members.push_back(absl::StrCat(JsonString(kMetadataKey), ":{",
                                   absl::StrJoin(flat.metadata, ",", append_pair), "}"));
  }
  size_t end = 0;
  for (const RecordTensor& entry : flat.tensors) {
    const DType dtype = AtPrecision(entry.tensor.dtype(), precision);
    const size_t start = std::exchange(end, end + DataSize(entry, precision));
    members.push_back(absl::StrCat(JsonString(entry.path), R"(:{"dtype":")",
                                   dtype == DType::kBool ? kBoolName : BurnVariant({dtype}),
                                   R"(","shape":[)", absl::StrJoin(entry.tensor.shape(), ","),
                                   R"(],"data_offsets":[)", start, ",", end, "]}"));
  }
  std::string header = absl::StrCat("{", absl::StrJoin(members, ","), "}");
  header.resize((header.size() + 7) / 8 * 8, ' ');  // Aligns the data.
  return header;
}

}  // namespace

absl::StatusOr<Record> ReadSafetensors(const Bytes& content, RecordBuilder builder) {
  ABSL_ASSIGN_OR_RETURN(const std::string_view header,
                        GetHeader(content, 8, LoadLittleEndian<uint64_t>(content.view())));
  DataSection section(builder);
  ABSL_RETURN_IF_ERROR(ReadJsonHeader(header, section, builder));
  ABSL_RETURN_IF_ERROR(section.AddTensors(content.Share(content.view().substr(8 + header.size()))));
  if (section.tensor_bytes() < section.size()) {
    return absl::InvalidArgumentError(absl::StrCat(section.size() - section.tensor_bytes(),
                                                   " bytes of its data belong to no tensor"));
  }
  return std::move(builder).FinishFromPaths();
}

absl::Status WriteSafetensors(const Record& record, const WriteOptions& options, ByteSink sink) {
  if (record.Find(kMetadataKey) != nullptr) {
    return AboutTensor(kMetadataKey,
                       absl::FailedPreconditionError("safetensors keeps that name for itself"));
  }
  ABSL_ASSIGN_OR_RETURN(FlatRecord flat, Flatten(record, RecordFormat::kSafetensors));
  for (RecordTensor& entry : flat.tensors) entry.alias = DTypeAlias::kNone;
  // The format allows no padding, so the widest types go first to keep every tensor aligned.
  std::ranges::stable_sort(flat.tensors, std::greater(), [&](const RecordTensor& entry) {
    return ElementSize(AtPrecision(entry.tensor.dtype(), options.precision));
  });
  const std::string header = MakeJsonHeader(flat, options.precision);
  ABSL_RETURN_IF_ERROR(CheckHeaderSize(header.size()));
  ABSL_RETURN_IF_ERROR(sink(LittleEndian(uint64_t{header.size()}) + header));
  for (const RecordTensor& entry : flat.tensors) {
    ABSL_RETURN_IF_ERROR(WriteData(entry, options.precision, sink));
  }
  return absl::OkStatus();
}

}  // namespace kiln
