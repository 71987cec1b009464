#include "client/cli/values/inputs.h"

#include <array>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/terminal/paths.h"
#include "client/cli/values/elements.h"
#include "client/cli/values/npy.h"
#include "client/cli/values/signatures.h"
#include "core/errors/quote.h"
#include "kiln/tensors.h"
#include "kiln/v1/models.pb.h"

namespace kiln {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxJsonRank = 64;

absl::StatusOr<DType> ParseDType(std::string_view text) {
  std::vector<std::string_view> names;
  for (int number = 1; const std::optional<DType> dtype = DTypeFromNumber(number); ++number) {
    if (absl::EqualsIgnoreCase(text, Name(*dtype))) return *dtype;
    names.push_back(Name(*dtype));
  }
  return absl::InvalidArgumentError(
      absl::StrCat(Quoted(text), " is not a type; the types are ", ListNames(names)));
}

std::string Describe(const Json& json) {
  if (json.is_array()) return absl::StrCat("an array of ", json.size());
  if (json.is_object()) return "an object";
  return json.is_string() ? Quoted(json.get_ref<const std::string&>()) : json.dump();
}

absl::StatusOr<Number> ToNumber(const Json& json, DType dtype) {
  using Limits = std::numeric_limits<Number>;
  if (json.is_number_unsigned()) return json.get<uint64_t>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_boolean() && !IsFloat(dtype)) return json.get<bool>() ? 1 : 0;
  if (json.is_number_float()) {
    const auto value = json.get<double>();
    // The parser may have rounded it to another whole number.
    if (IsFloat(dtype) || std::abs(value) < 0x1p53) return value;
    return absl::InvalidArgumentError(absl::StrCat(json.dump(), " is not exactly an ", dtype));
  }
  // JSON has no such numbers. These are the spellings of protobuf's JSON.
  if (json == "NaN") return Limits::quiet_NaN();
  if (json == "Infinity") return Limits::infinity();
  if (json == "-Infinity") return -Limits::infinity();
  return absl::InvalidArgumentError(absl::StrCat("expected a number, but got ", Describe(json)));
}

// Appends the numbers in `json`, which lies at `index` in an array of `spec`'s shape. A failure
// leaves `index` at its cause.
absl::Status Flatten(const Json& json, const TensorSpec& spec, Shape& index, std::string& data) {
  if (index.size() == spec.shape.size()) {
    ABSL_ASSIGN_OR_RETURN(const Number number, ToNumber(json, spec.dtype));
    std::array<std::byte, 8> element{};
    ABSL_RETURN_IF_ERROR(StoreNumber(spec.dtype, number, element.data()));
    data.append(reinterpret_cast<const char*>(element.data()), ElementSize(spec.dtype));
    return absl::OkStatus();
  }
  const int64_t size = spec.shape[index.size()];
  if (!json.is_array() || json.size() != size) {
    return absl::InvalidArgumentError(absl::StrCat("the array is ragged: expected an array of ",
                                                   size, ", but got ", Describe(json)));
  }
  index.push_back(0);
  for (const Json& item : json) {
    ABSL_RETURN_IF_ERROR(Flatten(item, spec, index, data));
    ++index.back();
  }
  index.pop_back();
  return absl::OkStatus();
}

bool NamesFile(const std::string& value) {
  if (Json::accept(value)) return false;
  std::error_code ignored;
  if (std::filesystem::exists(value, ignored) || absl::EndsWithIgnoreCase(value, ".npy") ||
      absl::EndsWithIgnoreCase(value, ".json")) {
    return true;
  }
  // The value is neither JSON nor a file, so this only chooses the error message.
  return absl::StrContains(value, '/');
}

absl::StatusOr<Tensor> ChooseType(const Tensor& saved, const InputArgument& argument,
                                  absl::FunctionRef<absl::StatusOr<DType>()> usual_type,
                                  std::vector<std::string>& warnings) {
  if (argument.dtype) return Cast(saved, *argument.dtype);
  if (saved.dtype() != DType::kFp64) return saved;
  ABSL_ASSIGN_OR_RETURN(const DType dtype, usual_type());
  if (!IsFloat(dtype)) return saved;
  ABSL_ASSIGN_OR_RETURN(Tensor narrow, Cast(saved, dtype));
  if (!SameNumbers(saved, narrow)) {
    warnings.push_back(absl::StrCat(argument.name, " was rounded from FP64 to ", dtype, "; write ",
                                    argument.name, ":", dtype, "=FILE to ask for that"));
  }
  return narrow;
}

}  // namespace

absl::StatusOr<InputArgument> ParseInputArgument(std::string_view argument) {
  const size_t equals = argument.find('=');
  const std::string_view target = argument.substr(0, equals);
  const size_t colon = target.rfind(':');
  InputArgument input{.name = std::string(target.substr(0, colon))};
  if (equals == std::string_view::npos || equals + 1 == argument.size() || input.name.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected NAME=VALUE, but got ", Quoted(argument),
                     "; put quotes around an argument that has spaces"));
  }
  input.value = argument.substr(equals + 1);
  if (colon != std::string_view::npos) {
    const absl::StatusOr<DType> dtype = ParseDType(target.substr(colon + 1));
    if (!dtype.ok()) return About(input.name, dtype.status());
    input.dtype = *dtype;
  }
  return input;
}

absl::StatusOr<Tensor> ParseJsonTensor(std::string_view text, DType dtype) {
  Json json;
  try {
    json = Json::parse(text);
  } catch (const Json::exception& error) {
    // Python's json module writes these without quotes.
    const bool special = absl::StrContains(text, "NaN") || absl::StrContains(text, "Infinity");
    return absl::InvalidArgumentError(
        absl::StrCat("expected a .npy file or JSON, but got ", Quoted(text.substr(0, 40)),
                     text.size() > 40 ? " and more: " : ": ", JsonErrorMessage(error.what()),
                     special ? R"(; "NaN" and "Infinity" need their quotes)" : ""));
  }
  TensorSpec spec{dtype};
  for (const Json* first = &json; first->is_array(); first = &first->front()) {
    if (spec.shape.size() == kMaxJsonRank) {
      return absl::InvalidArgumentError(
          absl::StrCat("arrays are nested more than ", kMaxJsonRank, " deep"));
    }
    spec.shape.push_back(static_cast<int64_t>(first->size()));
    if (first->empty()) break;
  }
  Shape index;
  std::string data;
  if (const absl::Status status = Flatten(json, spec, index, data); !status.ok()) {
    return index.empty() ? status : About("at " + FormatShape(index), status);
  }
  return Tensor::CopyOf(std::move(spec), data.data());
}

absl::StatusOr<Tensor> LoadInput(const InputArgument& argument,
                                 absl::FunctionRef<absl::StatusOr<DType>()> usual_type,
                                 std::vector<std::string>& warnings) {
  const auto from_json = [&](std::string_view text) -> absl::StatusOr<Tensor> {
    ABSL_ASSIGN_OR_RETURN(const DType dtype, argument.dtype ? *argument.dtype : usual_type());
    return ParseJsonTensor(text, dtype);
  };
  if (!NamesFile(argument.value)) return from_json(argument.value);
  ABSL_ASSIGN_OR_RETURN(const std::string file, ReadArgumentFile(argument.value));
  // By its content as well, since a pipe has no extension.
  const bool json = !absl::EndsWithIgnoreCase(argument.value, ".npy") && !IsNumpyFile(file);
  absl::StatusOr<Tensor> saved = json ? from_json(file) : ParseNpy(file);
  if (!saved.ok()) return About(argument.value, saved.status());
  if (json) return saved;
  return ChooseType(*saved, argument, usual_type, warnings);
}

absl::StatusOr<std::vector<v1::Tensor>> LoadInputs(
    std::span<const std::string> texts,
    absl::FunctionRef<absl::StatusOr<DType>(std::string_view)> usual_type,
    std::vector<std::string>& warnings) {
  // Parse every argument before loading any: if the shell split an array at its spaces, only the
  // later pieces show that.
  std::vector<InputArgument> arguments;
  for (const std::string& text : texts) {
    ABSL_ASSIGN_OR_RETURN(arguments.emplace_back(), ParseInputArgument(text));
  }
  std::vector<v1::Tensor> inputs;
  for (const InputArgument& argument : arguments) {
    absl::StatusOr<DType> usual = DType::kFp32;
    const absl::StatusOr<Tensor> tensor =
        LoadInput(argument, [&] { return usual = usual_type(argument.name); }, warnings);
    // A failure of `usual_type` is not about this input, so it is returned without the input's
    // name.
    ABSL_RETURN_IF_ERROR(usual.status());
    ABSL_RETURN_IF_ERROR(About(argument.name, tensor.status()));
    inputs.push_back(ViewTensor(argument.name, static_cast<v1::DataType>(tensor->dtype()),
                                {tensor->shape().begin(), tensor->shape().end()}, tensor->bytes(),
                                tensor->buffer()));
  }
  return inputs;
}

DType DeclaredInputType(const v1::DescribeResponse& model, std::string_view name) {
  for (const v1::DescribeResponse::Signature& signature : SignaturesOf(model)) {
    for (const v1::TensorInfo& input : signature.inputs()) {
      if (input.name() == name) return DTypeFromNumber(input.dtype()).value_or(DType::kFp32);
    }
  }
  // The server will say which inputs there are.
  return DType::kFp32;
}

std::string JsonErrorMessage(std::string_view what) {
  what.remove_prefix(what.find("] ") + 2);
  // What follows is the offending token, which has no bound.
  return std::string(what.substr(0, std::min<size_t>(what.find("; last read"), 200)));
}

}  // namespace kiln
