// Burn's named records: one tree, written by serde as MessagePack or as JSON.
//
//   record    {metadata: {float, int, format, version, settings}, item, _b}
//   parameter {id, param: tensor}
//   tensor    {bytes, shape, dtype}, or up to Burn 0.13 {value, shape}
//
// Burn takes the keys of a map in any order, and so does this.

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"
#include "core/record/formats/burn_types.h"
#include "core/record/formats/readers.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

// The path in the record for a path in the document, if that lies within the item.
std::optional<std::string_view> ItemPath(std::string_view path) {
  if (path == "item") return ".";
  if (absl::ConsumePrefix(&path, "item.")) return path;
  return std::nullopt;
}

bool IsEmptyList(const Field& field) {
  return field.As<RecordNode::List>() != nullptr && field.children().empty();
}

// A module may have fields with the names of a tensor's, but its fields never hold numbers.
bool HoldsNumbers(const Field& field) {
  if (field.packed != nullptr) return true;
  return !field.children().empty() && field.children()[0].As<uint64_t>() != nullptr;
}

absl::StatusOr<Tensor> GetElements(Field& field) {
  if (field.packed != nullptr) return std::move(*field.packed);
  if (IsEmptyList(field)) return Tensor::Allocate({DType::kUint8, {0}});
  return absl::InvalidArgumentError(absl::StrCat(
      "its ", field.key, " must hold numbers; JSON has null where a value was NaN or infinite"));
}

// `numbers` as the integer type `dtype`, or as INT64 if one of them does not fit.
Tensor ToIntegers(const Tensor& numbers, DType dtype) {
  const size_t step = ElementSize(numbers.dtype());
  const size_t width = ElementSize(dtype);
  Tensor result = Tensor::Allocate({dtype, numbers.shape()});
  for (size_t i = 0, count = numbers.elements(); i < count; ++i) {
    const std::byte* source = numbers.buffer().get() + i * step;
    std::byte* target = result.buffer().get() + i * width;
    int64_t value = 0;
    std::memcpy(&value, source, step);  // The narrow types of a run are unsigned.
    std::memcpy(target, &value, width);
    if (LoadElement(dtype, target) != LoadElement(numbers.dtype(), source)) {
      return ToIntegers(numbers, DType::kInt64);
    }
  }
  return result;
}

// Whether UINT8 or UINT16 numbers are integers, not the bits of 16-bit floats.
bool HoldsIntegers(const RecordTensor& entry) {
  constexpr std::string_view kFloatFields[] = {"weight", "bias",         "gamma",      "beta",
                                               "alpha",  "running_mean", "running_var"};
  const std::string_view field = std::string_view(entry.path).substr(entry.path.rfind('.') + 1);
  if (entry.id.empty() || std::ranges::count(kFloatFields, field) > 0) return false;
  const Tensor& numbers = entry.tensor;
  return IsSmallInteger(numbers.dtype() == DType::kUint8
                            ? std::ranges::max(numbers.values<uint8_t>())
                            : std::ranges::max(numbers.values<uint16_t>()));
}

size_t CountTensors(const RecordNode& node) {
  size_t count = node.As<RecordNode::TensorIndex>() == nullptr ? 0 : 1;
  for (const RecordNode& child : node.children()) count += CountTensors(child);
  return count;
}

// Gives a list of elements the type that the record's metadata implies.
absl::Status ResolveType(RecordTensor& entry, const RecordMetadata& metadata) {
  const std::optional<DType> float_type = FindElementType(metadata, "float");
  if (!float_type.has_value() || !IsFloat(*float_type)) {
    return absl::InvalidArgumentError("it has no dtype, and the metadata names no float type");
  }
  Tensor& numbers = entry.tensor;
  const DType found = numbers.dtype();
  if (found == DType::kBool) return absl::OkStatus();
  if (IsFloat(found) || numbers.elements() == 0) {
    numbers = Convert(numbers, *float_type);
  } else if (ElementSize(*float_type) == 2 && found != DType::kInt64 && !HoldsIntegers(entry)) {
    const Tensor bits = found == DType::kUint16 ? numbers : ToIntegers(numbers, DType::kUint16);
    numbers = Tensor({*float_type, bits.shape()}, bits.buffer());
  } else {
    const DType int_type = FindElementType(metadata, "int").value_or(DType::kInt64);
    // Up to 0.11, Burn's full precision stores integers as f32.
    numbers = IsFloat(int_type) ? Convert(numbers, *float_type) : ToIntegers(numbers, int_type);
  }
  return absl::OkStatus();
}

class NamedSchema : public Schema {
 public:
  explicit NamedSchema(RecordBuilder& builder) : builder_(builder) {}

  bool HoldsElements(std::string_view key) const override {
    return key == "bytes" || key == "value";
  }

  Folded Fold(std::string_view document_path, size_t /*depth*/, std::span<Field> fields) override {
    const std::optional<std::string_view> path = ItemPath(document_path);
    if (!path.has_value()) return std::nullopt;
    if (const Field* param = FindField(fields, "param")) {
      const Field* id = FindField(fields, "id");
      if (id != nullptr && id->As<std::string>() != nullptr) {
        return FoldParameter(*path, *id->As<std::string>(), *param);
      }
    }
    const Field* shape = FindField(fields, "shape");
    Field* data = FindField(fields, "bytes");
    if (data == nullptr) data = FindField(fields, "value");
    if (shape == nullptr || data == nullptr || !(HoldsNumbers(*shape) || HoldsNumbers(*data))) {
      return std::nullopt;
    }
    ABSL_RETURN_IF_ERROR(data->key == "bytes" ? AddRawTensor(*path, *data, fields)
                                              : AddListedTensor(*path, *data, fields));
    return RecordNode::TensorIndex{builder_.tensors().size() - 1};
  }

  absl::Status Locate(std::string_view document_path, const absl::Status& status) const override {
    std::optional<std::string_view> path = ItemPath(document_path);
    if (!path.has_value() || *path == ".") return status;
    const size_t param = path->rfind(".param.");
    if (param != std::string_view::npos) return AboutTensor(path->substr(0, param), status);
    if (absl::ConsumeSuffix(&*path, ".param")) return AboutTensor(*path, status);
    return About(absl::StrCat("at ", Quoted(*path)), status);
  }

  absl::StatusOr<Record> Finish(RecordNode&& envelope) && {
    const RecordNode* metadata = envelope.Find("metadata");
    const RecordNode* item = envelope.Find("item");
    if (metadata == nullptr || item == nullptr) {
      std::vector<std::string_view> keys;
      for (const RecordNode& member : envelope.children()) keys.push_back(member.key);
      return absl::InvalidArgumentError(absl::StrCat(
          "this is ", builder_.encoding().format == RecordFormat::kJson ? "JSON" : "MessagePack",
          " but not a Burn record: expected the keys metadata and item, found ", ListNames(keys)));
    }
    ABSL_ASSIGN_OR_RETURN(builder_.metadata(), GetMetadata(*metadata, "metadata"));
    if (CountTensors(*item) != builder_.tensors().size()) {
      return absl::InvalidArgumentError("a tensor lies among the fields of another");
    }
    if (!listed_.empty() && listed_.size() != builder_.tensors().size()) {
      return absl::InvalidArgumentError(
          "some tensors have a value, as up to Burn 0.13, and others bytes, as in later versions");
    }
    builder_.encoding().backend_marker = envelope.Find("_b") != nullptr;
    builder_.encoding().element_lists = !listed_.empty();
    for (const size_t index : listed_) {
      RecordTensor& entry = builder_.tensors()[index];
      ABSL_RETURN_IF_ERROR(AboutTensor(entry.path, ResolveType(entry, builder_.metadata())));
    }
    return std::move(builder_).Finish(std::move(const_cast<RecordNode*>(item)->value));
  }

 private:
  Folded FoldParameter(std::string_view path, const std::string& id, const Field& param) {
    const auto* tensor = param.As<RecordNode::TensorIndex>();
    if (tensor == nullptr) {
      return absl::InvalidArgumentError(
          "expected a parameter's tensor, with bytes, shape and dtype or with value and shape");
    }
    RecordTensor& entry = builder_.tensors()[tensor->index];
    entry.path = path;
    entry.id = id;
    return *tensor;
  }

  absl::Status AddRawTensor(std::string_view path, Field& bytes, std::span<Field> fields) {
    ABSL_ASSIGN_OR_RETURN(const BurnType type, FindBurnType(FindField(fields, "dtype")));
    ABSL_ASSIGN_OR_RETURN(const Sizes shape, GetSizes(fields, "shape"));
    ABSL_ASSIGN_OR_RETURN(const Tensor data, GetElements(bytes));
    if (data.dtype() != DType::kUint8) {
      return absl::InvalidArgumentError("its bytes must be whole numbers from 0 to 255");
    }
    ABSL_ASSIGN_OR_RETURN(TensorSpec spec,
                          builder_.CheckSpec(type.stored(), shape, data.elements()));
    return builder_.Add(
        StoredTensor(std::string(path), type, std::move(spec.shape), data.buffer()));
  }

  absl::Status AddListedTensor(std::string_view path, Field& value, std::span<Field> fields) {
    ABSL_ASSIGN_OR_RETURN(const Sizes shape, GetSizes(fields, "shape"));
    ABSL_ASSIGN_OR_RETURN(Tensor numbers, GetElements(value));
    // Checked at the widest type, since the real one is not known yet.
    ABSL_ASSIGN_OR_RETURN(TensorSpec spec, builder_.CheckSpec(DType::kFp64, shape));
    if (spec.elements() != numbers.elements()) {
      return absl::InvalidArgumentError(absl::StrCat("its shape ", FormatShape(spec.shape),
                                                     " takes ", spec.elements(),
                                                     " values, but it has ", numbers.elements()));
    }
    spec.dtype = numbers.dtype();
    listed_.push_back(builder_.tensors().size());
    return builder_.Add({std::string(path), Tensor(std::move(spec), numbers.buffer())});
  }

  RecordBuilder& builder_;
  std::vector<size_t> listed_;  // The tensors whose type waits for the metadata.
};

}  // namespace

absl::StatusOr<Record> ReadNamedMessagePack(const Bytes& content, RecordBuilder builder) {
  NamedSchema schema(builder);
  ABSL_ASSIGN_OR_RETURN(RecordNode envelope,
                        ParseMessagePack(content, Document(schema, builder.limits())));
  return std::move(schema).Finish(std::move(envelope));
}

absl::StatusOr<Record> ReadJson(TextSource source, RecordBuilder builder) {
  NamedSchema schema(builder);
  ABSL_ASSIGN_OR_RETURN(RecordNode envelope, ParseJson(source, Document(schema, builder.limits())));
  return std::move(schema).Finish(std::move(envelope));
}

}  // namespace kiln
