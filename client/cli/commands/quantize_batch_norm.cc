// kiln quantize-batch-norm.

#include "client/cli/records/quantize_batch_norm.h"

#include <cmath>
#include <iostream>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands/command_line.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/flags.h"
#include "client/cli/records/open.h"
#include "core/errors/quote.h"
#include "core/record/syntax/parse.h"
#include "core/record/write.h"

namespace kiln {
namespace {

constexpr std::string_view kQuantizeHelp = R"(
Each module's weights keep its path. Run the op as this command prints it: gamma
and beta make up for the rounding of v and m, at this epsilon.

Examples:
  kiln quantize-batch-norm model.mpk quantized.safetensors
  kiln quantize-batch-norm model.bin quantized.bpk --module 2 --type qint8)";

struct QuantizeArguments : FileArguments {
  std::vector<std::string> modules;
  float epsilon = 1e-5F;
  std::string type = "quint8";
  bool json = false;
  RecordLimits limits;
};

absl::Status RunQuantize(const QuantizeArguments& arguments) {
  if (!std::isfinite(arguments.epsilon) || arguments.epsilon <= 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("--epsilon must be finite and above 0, not ", arguments.epsilon));
  }
  ABSL_ASSIGN_OR_RETURN(WriteOptions options, WriteOptionsFor(arguments.out));
  options.force = arguments.force;
  ABSL_ASSIGN_OR_RETURN(const Record record, OpenRecord(arguments.in, arguments.limits));
  const absl::StatusOr<std::vector<std::string>> paths =
      arguments.modules.empty() ? FindBatchNorms(record) : arguments.modules;
  if (!paths.ok()) return About(Printable(arguments.in), paths.status());

  const DType type = arguments.type == "qint8" ? DType::kInt8 : DType::kUint8;
  std::vector<RecordTensor> weights;
  std::string report;
  std::vector<std::string> entries;
  for (const std::string& path : *paths) {
    const auto module = QuantizeBatchNorm(record, path, arguments.epsilon, type);
    if (!module.ok()) return About(Printable(arguments.in), module.status());
    weights.insert(weights.end(), module->weights.begin(), module->weights.end());
    absl::StrAppendFormat(&report, "%s: %d channels, off by at most %.3g within 3 deviations\n",
                          Printable(path), module->weights.front().tensor.elements(),
                          module->error);
    entries.push_back(absl::StrCat(R"({"path": )", JsonString(path), R"(, "channels": )",
                                   module->weights.front().tensor.elements(), R"(, "error": )",
                                   module->error, "}"));
  }
  const std::string op =
      absl::StrCat("quantized_batch_norm { variance_epsilon: ", arguments.epsilon,
                   " scale_after_normalization: true }");
  ABSL_ASSIGN_OR_RETURN(const Record quantized, MakeRecord(std::move(weights), {{"op", op}}));
  ABSL_RETURN_IF_ERROR(WriteRecord(quantized, arguments.out, options));
  if (arguments.json) {
    std::cout << R"({"op": )" << JsonString(op) << R"(, "modules": [)"
              << absl::StrJoin(entries, ", ") << "]}\n";
  } else {
    std::cout << report << "op: " << op << '\n';
  }
  return absl::OkStatus();
}

}  // namespace

void AddQuantizeBatchNormCommand(CommandLine& line) {
  const auto [quantize, arguments] =
      AddCommand(line,
                 {"quantize-batch-norm",
                  "Make weights for quantized_batch_norm from a float BatchNorm", kQuantizeHelp},
                 RunQuantize);
  AddFileFlags(quantize, arguments);
  AddJsonFlag(quantize, arguments.json);
  quantize.add_option("--module", arguments.modules, "A BatchNorm's path. Default: all of them")
      ->type_name("PATH")
      ->allow_extra_args(false);
  quantize.add_option("--epsilon", arguments.epsilon, "The BatchNorm's, which no record stores")
      ->capture_default_str();
  quantize.add_option("--type", arguments.type, "The type of t, which the weights must share")
      ->check(CLI::IsMember({"quint8", "qint8"}))
      ->capture_default_str();
  AddLimitFlags(quantize, arguments.limits);
  line.taking_empty_values.insert(&quantize);
}

}  // namespace kiln
