// Writes the tree that named_reader.cc reads, in the tensor encoding that it came in, so that the
// Burn that saved a record can load what Kiln makes of it.

#include <string>
#include <type_traits>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/record/formats/burn_types.h"
#include "core/record/formats/writers.h"
#include "core/record/syntax/emitter.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

std::string_view SettingsName(Precision precision) {
  constexpr std::string_view kNames[] = {"HalfPrecisionSettings", "FullPrecisionSettings",
                                         "DoublePrecisionSettings"};
  return kNames[static_cast<int>(precision)];
}

std::string_view RecorderName(const WriteOptions& options) {
  if (options.format == RecordFormat::kJson) {
    return options.gzip ? "JsonGzFileRecorder" : "PrettyJsonFileRecorder";
  }
  return options.gzip ? "NamedMpkGzFileRecorder" : "NamedMpkFileRecorder";
}

// The record's metadata, changed only where it would be untrue of the new file.
RecordMetadata Restate(const Record& record, const WriteOptions& options) {
  RecordMetadata metadata = record.metadata();
  const auto find = [&](std::string_view key) -> std::string& {
    const auto found = std::ranges::find(metadata, key, &RecordMetadata::value_type::first);
    return found == metadata.end() ? metadata.emplace_back(key, "").second : found->second;
  };
  const bool is_new_precision =
      options.precision.has_value() &&
      FindElementType(metadata, "float") != AtPrecision(DType::kFp32, options.precision);
  if (is_new_precision) {
    find("float") = RustName(AtPrecision(DType::kFp32, options.precision));
    find("int") = RustName(AtPrecision(DType::kInt32, options.precision));
    find("settings") = SettingsName(*options.precision);
  }
  if (is_new_precision || options.format != record.format()) {
    const std::string recorder =
        absl::StrCat("burn_core::record::file::", RecorderName(options),
                     "<burn_core::record::settings::", find("settings"), ">");
    find("format") = recorder;
  }
  return metadata;
}

class TreeWriter {
 public:
  TreeWriter(const Record& record, const WriteOptions& options, Emitter& out)
      : record_(record), options_(options), out_(out) {}

  absl::Status Write() {
    const bool has_marker = record_.encoding().backend_marker;
    out_.OpenMap(has_marker ? 3 : 2);
    out_.Key("metadata");
    const RecordMetadata metadata = Restate(record_, options_);
    out_.OpenMap(metadata.size());
    for (const auto& [key, text] : metadata) {
      out_.Key(key);
      out_.Text(text);
    }
    out_.Close();
    out_.Key("item");
    ABSL_RETURN_IF_ERROR(Node(record_.root()));
    if (has_marker) {
      out_.Key("_b");
      out_.UnitStruct();
    }
    out_.Close();
    return out_.Flush();
  }

 private:
  absl::Status Node(const RecordNode& node) {
    if (const auto* tensor = node.As<RecordNode::TensorIndex>()) {
      const RecordTensor& entry = record_.tensors()[tensor->index];
      return AboutTensor(entry.path, Parameter(entry));
    }
    const bool is_map = node.As<RecordNode::Map>() != nullptr;
    if (!is_map && node.As<RecordNode::List>() == nullptr) {
      std::visit([&](const auto& value) { Leaf(value); }, node.value);
      return out_.status();
    }
    is_map ? out_.OpenMap(node.children().size()) : out_.OpenList(node.children().size());
    for (const RecordNode& child : node.children()) {
      if (is_map) out_.Key(child.key);
      ABSL_RETURN_IF_ERROR(Node(child));
    }
    out_.Close();
    return out_.status();
  }

  template <typename T>
  void Leaf(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      out_.Number(value);
    } else if constexpr (std::is_same_v<T, std::string>) {
      out_.Text(value);
    } else {
      out_.Nil();
    }
  }

  // A tensor without an id, such as optimizer state, is not wrapped in {id, param}.
  absl::Status Parameter(const RecordTensor& entry) {
    ABSL_ASSIGN_OR_RETURN(const Tensor tensor, AtPrecision(entry.tensor, options_.precision));
    if (!entry.id.empty()) {
      out_.OpenMap(2);
      out_.Key("id");
      out_.Text(entry.id);
      out_.Key("param");
    }
    record_.encoding().element_lists ? ListedTensor(tensor) : RawTensor(tensor, entry.alias);
    if (!entry.id.empty()) out_.Close();
    return out_.status();
  }

  void RawTensor(const Tensor& tensor, DTypeAlias alias) {
    out_.OpenMap(3);
    out_.Key("bytes");
    out_.ByteString(ViewOf(AsStored(tensor, alias)));
    ShapeField(tensor.shape());
    out_.Key("dtype");
    const BurnType type{tensor.dtype(), alias};
    if (BurnStore(type).empty()) {
      out_.Text(BurnVariant(type));
    } else {
      out_.OpenMap(1);
      out_.Key(BurnVariant(type));
      out_.Text(BurnStore(type));
      out_.Close();
    }
    out_.Close();
  }

  void ListedTensor(const Tensor& tensor) {
    out_.OpenMap(2);
    out_.Key("value");
    out_.OpenList(tensor.elements());
    const std::string_view bytes = ViewOf(tensor);
    for (size_t at = 0, width = ElementSize(tensor.dtype()); at < bytes.size(); at += width) {
      Element(tensor.dtype(), bytes.substr(at));
    }
    out_.Close();
    ShapeField(tensor.shape());
    out_.Close();
  }

  void Element(DType dtype, std::string_view bytes) {
    switch (dtype) {
      case DType::kBool:
        return out_.Number(bytes[0] != 0);
      case DType::kFp16:
      case DType::kBf16:
        return out_.Number(uint64_t{LoadLittleEndian<uint16_t>(bytes)});
      case DType::kFp32:
        return out_.Number(LoadLittleEndian<float>(bytes));
      case DType::kFp64:
        return out_.Number(LoadLittleEndian<double>(bytes));
      case DType::kInt64:
        return out_.Number(LoadLittleEndian<int64_t>(bytes));
      case DType::kUint64:
        return out_.Number(LoadLittleEndian<uint64_t>(bytes));
      default:
        return out_.Number(static_cast<int64_t>(
            LoadElement(dtype, reinterpret_cast<const std::byte*>(bytes.data()))));
    }
  }

  void ShapeField(const Shape& shape) {
    out_.Key("shape");
    out_.OpenList(shape.size());
    for (const int64_t size : shape) out_.Number(size);
    out_.Close();
  }

  const Record& record_;
  const WriteOptions& options_;
  Emitter& out_;
};

}  // namespace

absl::Status WriteNamed(const Record& record, const WriteOptions& options, ByteSink sink) {
  if (!HasTree(record)) {
    return absl::FailedPreconditionError(absl::StrCat(
        Name(options.format), " needs every field of the module by name, constants included, but ",
        Name(record.format()),
        record.positional() ? " has no names; write .safetensors to get the tensors by number"
                            : " has only the tensors; write .bpk or .safetensors instead"));
  }
  const std::unique_ptr<Emitter> out =
      options.format == RecordFormat::kJson ? JsonEmitter(sink) : MessagePackEmitter(sink);
  return TreeWriter(record, options, *out).Write();
}

}  // namespace kiln
