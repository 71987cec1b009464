// Burnpack: "NRUB", a u16 version, a u32 length, a CBOR header of that length, then the data.
//
//   header {tensors: {path: {dtype, shape, data_offsets, param_id}, ...},
//           metadata: {key: text, ...}, scalars: {path: {Int | UInt | Float | Bool: value}, ...}}

#include <algorithm>
#include <map>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"
#include "core/record/formats/data_section.h"
#include "core/record/formats/flat_record.h"
#include "core/record/formats/readers.h"
#include "core/record/formats/writers.h"
#include "core/record/syntax/cbor.h"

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
  if (scalars->As<RecordNode::Map>() == nullptr) {
    return absl::InvalidArgumentError("the scalars of its header must be a map");
  }
  return std::vector<RecordNode>(scalars->children().begin(), scalars->children().end());
}

// Up to 0.20.0-pre.4 the data follows the header at once and has no gaps. Later files align it,
// under the same version number, so only the length tells. An aligned file that is truncated by
// exactly the size of its padding has an early file's length, and is recognized by its padding
// being zero.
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

void WriteDescriptor(const RecordTensor& entry, DType dtype, size_t start, size_t end,
                     CborWriter& out) {
  out.Map(entry.id.empty() ? 3 : 4);
  out.Text("dtype");
  const BurnType type{dtype, entry.alias};
  if (dtype == DType::kBool) {
    // From 0.21, Burn does not read a Bool without its store.
    out.Map(1);
    out.Text(BurnVariant(type));
    out.Text(BurnStore(type).empty() ? "Native" : BurnStore(type));
  } else {
    out.Text(BurnVariant(type));
  }
  out.Text("shape");
  out.List(entry.tensor.shape().size());
  for (const int64_t size : entry.tensor.shape()) out.Unsigned(size);
  out.Text("data_offsets");
  out.List(2);
  out.Unsigned(start);
  out.Unsigned(end);
  if (entry.id.empty()) return;
  out.Text("param_id");
  out.Unsigned(IdNumber(entry.id));
}

void WriteScalar(const RecordNode::Value& value, CborWriter& out) {
  out.Map(1);
  if (const auto* whole = std::get_if<uint64_t>(&value)) {
    out.Text("UInt");
    out.Unsigned(*whole);
  } else if (const auto* integer = std::get_if<int64_t>(&value)) {
    out.Text("Int");
    out.Int(*integer);
  } else if (const auto* truth = std::get_if<bool>(&value)) {
    out.Text("Bool");
    out.Bool(*truth);
  } else {
    out.Text("Float");
    out.Float(std::holds_alternative<float>(value) ? std::get<float>(value)
                                                   : std::get<double>(value));
  }
}

// Every map is sorted and an empty one left out, as by Burn.
std::string MakeHeader(const FlatRecord& flat, std::optional<Precision> precision) {
  std::map<std::string_view, std::pair<const RecordTensor*, size_t>> starts;
  size_t end = 0;
  for (const RecordTensor& entry : flat.tensors) {
    starts[entry.path] = {&entry, Aligned(end)};
    end = Aligned(end) + DataSize(entry, precision);
  }
  CborWriter out;
  out.Map(1 + (flat.metadata.empty() ? 0 : 1) + (flat.scalars.empty() ? 0 : 1));
  out.Text("tensors");
  out.Map(starts.size());
  for (const auto& [path, place] : starts) {
    const auto [entry, start] = place;
    out.Text(path);
    WriteDescriptor(*entry, AtPrecision(entry->tensor.dtype(), precision), start,
                    start + DataSize(*entry, precision), out);
  }
  if (!flat.metadata.empty()) {
    out.Text("metadata");
    out.Map(flat.metadata.size());
    for (const auto& [key, text] : flat.metadata) {
      out.Text(key);
      out.Text(text);
    }
  }
  if (!flat.scalars.empty()) {
    out.Text("scalars");
    out.Map(flat.scalars.size());
    for (const auto& [path, value] : flat.scalars) {
      out.Text(path);
      WriteScalar(value, out);
    }
  }
  return out.bytes();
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

absl::Status WriteBurnpack(const Record& record, const WriteOptions& options, ByteSink sink) {
  if (record.positional()) {
    return absl::FailedPreconditionError(
        "burnpack needs the path of each tensor, but bincode has no names; write .safetensors to "
        "get the tensors by number");
  }
  ABSL_ASSIGN_OR_RETURN(const FlatRecord flat, Flatten(record, RecordFormat::kBurnpack));
  const std::string header = MakeHeader(flat, options.precision);
  ABSL_RETURN_IF_ERROR(CheckHeaderSize(header.size()));
  std::string start = absl::StrCat("NRUB", LittleEndian(kVersion),
                                   LittleEndian(static_cast<uint32_t>(header.size())), header);
  start.resize(Aligned(start.size()));
  ABSL_RETURN_IF_ERROR(sink(start));
  size_t end = 0;
  for (const RecordTensor& entry : flat.tensors) {
    ABSL_RETURN_IF_ERROR(sink(std::string(Aligned(end) - end, '\0')));
    ABSL_RETURN_IF_ERROR(WriteData(entry, options.precision, sink));
    end = Aligned(end) + DataSize(entry, options.precision);
  }
  return absl::OkStatus();
}

}  // namespace kiln
