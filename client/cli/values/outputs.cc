#include "client/cli/values/outputs.h"

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/terminal/print.h"
#include "client/cli/values/elements.h"
#include "client/cli/values/npy_writer.h"
#include "core/errors/quote.h"
#include "core/record/syntax/parse.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

absl::StatusOr<Tensor> FromMessage(const v1::Tensor& message) {
  // NumPy's limit, and the depth of PrintValues' recursion.
  constexpr int kMaxRank = 64;
  const std::optional<DType> dtype = DTypeFromNumber(message.dtype());
  if (!dtype) return absl::UnimplementedError(absl::StrCat("unknown type ", message.dtype()));
  if (message.shape_size() > kMaxRank) {
    return absl::UnimplementedError(
        absl::StrCat("expected at most ", kMaxRank, " axes, but got ", message.shape_size()));
  }
  TensorSpec spec{*dtype, {message.shape().begin(), message.shape().end()}};
  ABSL_ASSIGN_OR_RETURN(const size_t bytes, spec.CheckedBytes());
  if (bytes != message.data().size()) {
    return absl::DataLossError(
        absl::StrCat(spec, " takes ", bytes, " bytes, but got ", message.data().size()));
  }
  Tensor tensor = Tensor::Allocate(std::move(spec));
  ABSL_RETURN_IF_ERROR(ReadTensor(message, message.dtype(), tensor.mutable_bytes()));
  return tensor;
}

absl::StatusOr<std::vector<Tensor>> FromMessages(std::span<const v1::Tensor> messages) {
  std::vector<Tensor> tensors;
  std::set<std::string_view> names;
  for (const v1::Tensor& message : messages) {
    const std::string subject = "the server's output " + Quoted(message.name());
    if (!names.insert(message.name()).second) return absl::DataLossError(subject + " came twice");
    absl::StatusOr<Tensor> tensor = FromMessage(message);
    if (!tensor.ok()) return About(subject, tensor.status());
    tensors.push_back(*std::move(tensor));
  }
  return tensors;
}

void PrintValues(const TensorSpec& spec, int axis, const std::byte*& next, std::ostream& out) {
  if (axis == spec.rank()) {
    out << FormatElement(spec.dtype, next);
    next += ElementSize(spec.dtype);
    return;
  }
  const std::string separator = axis + 1 == spec.rank() ? ", " : ",\n" + std::string(axis + 1, ' ');
  out << '[';
  for (int64_t i = 0; i < spec.shape[axis]; ++i) {
    if (i > 0) out << separator;
    PrintValues(spec, axis + 1, next, out);
  }
  out << ']';
}

void PrintData(const Tensor& tensor, std::ostream& out) {
  if (const std::byte* next = tensor.bytes().data(); tensor.elements() > 0) {
    PrintValues(tensor.spec(), 0, next, out);
  } else {
    out << "[]";
  }
}

std::string FileName(std::string_view output) {
  std::string name;
  for (const char c : output) {
    if (c == '/' || c == '%' || absl::ascii_iscntrl(c)) {
      absl::StrAppendFormat(&name, "%%%02X", c);
    } else {
      name += c;
    }
  }
  return name + ".npy";
}

absl::Status WriteNpy(const Tensor& tensor, const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const auto file, NpyWriter::Open(path, tensor.spec()));
  ABSL_RETURN_IF_ERROR(file->Append(tensor.bytes()));
  return file->Finish(tensor.spec());
}

}  // namespace

absl::Status PrintOutputs(std::span<const v1::Tensor> outputs, std::ostream& out) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Tensor> tensors, FromMessages(outputs));
  for (size_t i = 0; i < tensors.size(); ++i) {
    out << absl::StrCat(Printable(outputs[i].name()), ": ", tensors[i].spec(), "\n");
    PrintData(tensors[i], out);
    out << '\n';
  }
  return absl::OkStatus();
}

absl::Status PrintOutputsAsJson(std::string_view members, std::span<const v1::Tensor> outputs,
                                std::span<const std::string> warnings,
                                const std::optional<std::string>& folder, std::ostream& out) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Tensor> tensors, FromMessages(outputs));
  out << '{' << members << R"(, "outputs": {)";
  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::string& name = outputs[i].name();
    out << (i > 0 ? ",\n" : "\n") << JsonString(name) << R"(: {"dtype": ")"
        << Name(tensors[i].dtype()) << R"(", "shape": )" << FormatShape(tensors[i].shape());
    if (folder) {
      out << R"(, "file": )"
          << JsonString((std::filesystem::path(*folder) / FileName(name)).native());
    } else {
      out << R"(, "data":)" << '\n';
      PrintData(tensors[i], out);
    }
    out << '}';
  }
  const auto quote = [](std::string* text, const std::string& each) { *text += JsonString(each); };
  out << "},\n" << R"("warnings": [)" << absl::StrJoin(warnings, ", ", quote) << "]}\n";
  return absl::OkStatus();
}

absl::Status SaveOutputs(std::span<const v1::Tensor> outputs, const std::filesystem::path& folder) {
  ABSL_ASSIGN_OR_RETURN(std::vector<Tensor> tensors, FromMessages(outputs));
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot make the folder " + folder.string());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].dtype() == DType::kBf16) tensors[i] = Convert(tensors[i], DType::kFp32);
    ABSL_RETURN_IF_ERROR(WriteNpy(tensors[i], folder / FileName(outputs[i].name())));
  }
  return absl::OkStatus();
}

}  // namespace kiln
