#include "core/importer/hugging_face/text/dense.h"

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/importer/hugging_face/transformers.h"
#include "core/os/files.h"
#include "core/record/read.h"

namespace kiln {
namespace {

using DenseShapes = std::map<std::string, Shape>;

// Empty for the identity.
absl::StatusOr<std::string> DenseActivation(const Config& config) {
  constexpr std::pair<std::string_view, std::string_view> kOps[] = {
      {"Identity", ""},    {"GELU", "gelu {}"},       {"LeakyReLU", "leaky_relu {}"},
      {"ReLU", "relu {}"}, {"Sigmoid", "sigmoid {}"}, {"SiLU", "silu {}"},
      {"Tanh", "tanh {}"}};
  const std::string name = config.Text("activation_function", "torch.nn.Tanh");
  for (const auto& [known, op] : kOps) {
    if (IsTorchModule(name, known)) return std::string(op);
  }
  return config.Refuse("the activation_function " + Quoted(name));
}

// The library too refuses a tensor that is missing or left over.
absl::Status CheckDenseShapes(const Record& record, const DenseShapes& shapes) {
  for (const RecordTensor& found : record.tensors()) {
    if (!shapes.contains(found.path)) {
      return Invalid("by its config.json the module has no tensor ", Quoted(found.path));
    }
  }
  for (const auto& [path, shape] : shapes) {
    const RecordTensor* found = record.Find(path);
    if (found != nullptr && found->tensor.shape() == shape) continue;
    return Invalid("by its config.json ", Quoted(path), " is ", FormatShape(shape), ", but it is ",
                   found == nullptr ? "missing" : FormatShape(found->tensor.shape()));
  }
  return absl::OkStatus();
}

absl::Status CheckDenseWeights(const std::filesystem::path& file, const DenseShapes& shapes,
                               const RecordLimits& limits) {
  if (const auto pickle = file.parent_path() / "pytorch_model.bin";
      !IsThere(file) && IsThere(pickle)) {
    return Invalid(Printable(pickle.native()),
                   ": the module's weights are a pickle; save them as model.safetensors");
  }
  ABSL_ASSIGN_OR_RETURN(const Record record, ReadRecord(file, limits));
  return About(Printable(file.native()), CheckDenseShapes(record, shapes));
}

}  // namespace

absl::Status WriteDense(const Checkpoint& checkpoint, const std::filesystem::path& path,
                        const Config& config, ManifestWriter& writer) {
  const int64_t inputs = config.Count("in_features");
  const int64_t outputs = config.Count("out_features");
  const bool bias = config.Flag("bias", true);
  const bool residual = config.Flag("use_residual");
  ABSL_ASSIGN_OR_RETURN(const std::string activation, DenseActivation(config));
  config.Text("module_input_name");  // With null, the library fails.
  ABSL_RETURN_IF_ERROR(config.RefuseUnless("module_input_name", {"sentence_embedding"}));
  ABSL_RETURN_IF_ERROR(config.RefuseUnless("module_output_name", {"sentence_embedding"}));
  ABSL_RETURN_IF_ERROR(config.RefuseUnknown());

  DenseShapes shapes = {{"linear.weight", {outputs, inputs}}};
  if (bias) shapes["linear.bias"] = {outputs};
  const bool projects = residual && inputs != outputs;
  if (projects) shapes["residual.weight"] = {outputs, inputs};
  const std::filesystem::path file = path / "model.safetensors";
  ABSL_RETURN_IF_ERROR(CheckDenseWeights(checkpoint.folder / file, shapes, checkpoint.limits));

  const std::string name = absl::StrCat("dense", writer.parts().size());
  writer.AddPart(file.native(), name);
  writer.Section("A dense layer");
  const std::string x = residual ? writer.Latest(name + ".input") : "";
  if (projects) writer.Add({name + ".residual", name + ".residual", "linear { bias: false }"});
  ManifestWriter::Node linear = {.weights = name + ".linear",
                                 .op = OpText("linear", {bias ? "" : "bias: false"})};
  if (projects) linear.inputs.emplace_back("x", x);
  writer.Add(std::move(linear));
  if (!activation.empty()) writer.Add({.op = activation});
  if (residual) writer.Add({"", "", "add {}", {{"other", projects ? name + ".residual" : x}}});
  return absl::OkStatus();
}

}  // namespace kiln
