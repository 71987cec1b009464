#include "client/cli/records/commands.h"

#include <CLI/CLI.hpp>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/records/convert.h"
#include "client/cli/records/inspect.h"
#include "client/cli/records/quantize_batch_norm.h"
#include "client/cli/terminal/paths.h"
#include "client/cli/terminal/print.h"
#include "client/cli/terminal/progress.h"
#include "core/errors/quote.h"
#include "core/importer/burn/guess.h"
#include "core/record/read.h"
#include "core/record/syntax/parse.h"
#include "core/record/write.h"

namespace kiln {
namespace {

struct Arguments {
  std::string in;
  RecordLimits limits;

  bool json = false;
  bool statistics = false;

  std::string out;
  bool force = false;
  std::string precision;
  std::string like;

  std::vector<std::string> modules;
  float epsilon = 1e-5F;
  std::string type = "quint8";
};

constexpr const char* kInspectHelp = R"(
The content decides the format: Burn's named MessagePack, JSON or bincode, plain
or gzipped, burnpack, or safetensors. No record says what its modules are, so
their kinds are guesses from their fields.

Examples:
  kiln inspect deploy/models/zoo/1/model.mpk
  kiln inspect model.bpk --stats --json)";

constexpr const char* kConvertHelp = R"(
OUT's extension chooses its format: .bpk, .safetensors, .mpk, .mpk.gz, .json or
.json.gz. Either the whole file appears or nothing changes.

--like takes the names, constants and ids from another record of the same module,
such as an untrained one saved by the Burn that is to load OUT. It gives names to
a .bin record, and takes a .bpk back to an older Burn.

Examples:
  kiln convert old.mpk new.bpk --precision full
  kiln convert old.bin new.bpk --like untrained.bpk)";

constexpr const char* kQuantizeHelp = R"(
Each module's weights keep its path. Run the op as this command prints it: gamma
and beta make up for the rounding of v and m, at this epsilon.

Examples:
  kiln quantize-batch-norm model.mpk quantized.safetensors
  kiln quantize-batch-norm model.bin quantized.bpk --module 2 --type qint8)";

absl::StatusOr<WriteOptions> ChooseWriteOptions(const Arguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(WriteOptions options, WriteOptionsFor(arguments.out));
  options.force = arguments.force;
  if (arguments.precision == "half") options.precision = Precision::kHalf;
  if (arguments.precision == "full") options.precision = Precision::kFull;
  if (arguments.precision == "double") options.precision = Precision::kDouble;
  return options;
}

absl::StatusOr<Record> Open(const std::string& file, const RecordLimits& limits) {
  ABSL_RETURN_IF_ERROR(CheckExists(file));
  return ReadRecord(file, limits);
}

// Shows how much has been written.
class WatchedDisk final : public Disk {
 public:
  explicit WatchedDisk(Progress& progress) : progress_(progress) {}

  ssize_t Write(int descriptor, std::string_view bytes) override {
    progress_.Show("writing", written_);
    // One tensor can be most of a record.
    const ssize_t count = Disk::Write(descriptor, bytes.substr(0, 16 << 20));
    if (count > 0) written_ += count;
    return count;
  }

  int Sync(int descriptor) override {
    progress_.Show("flushing to disk", written_);
    return Disk::Sync(descriptor);
  }

 private:
  Progress& progress_;
  uint64_t written_ = 0;
};

absl::Status RunInspect(const Arguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(const Record record, Open(arguments.in, arguments.limits));
  (arguments.json ? PrintRecordAsJson : PrintRecord)(record, arguments.statistics, std::cout);
  return absl::OkStatus();
}

absl::Status RunConvert(const Arguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(const WriteOptions options, ChooseWriteOptions(arguments));
  std::optional<Progress> progress(std::in_place, "reading");
  ABSL_ASSIGN_OR_RETURN(const Record source, Open(arguments.in, arguments.limits));
  progress->Show("converting");
  WatchedDisk disk(*progress);
  if (arguments.like.empty()) {
    const absl::Status status =
        ConvertRecord(source, arguments.out, options, arguments.limits, disk);
    if (absl::IsFailedPrecondition(status) &&
        (source.positional() ||
         (StoresOnlyPaths(source.format()) && !StoresOnlyPaths(options.format)))) {
      return absl::FailedPreconditionError(
          absl::StrCat(status.message(), ", or give --like a record of the same module"));
    }
    ABSL_RETURN_IF_ERROR(status);
  } else {
    ABSL_ASSIGN_OR_RETURN(const Record pattern, Open(arguments.like, arguments.limits));
    ABSL_RETURN_IF_ERROR(
        ConvertRecordLike(source, pattern, arguments.out, options, arguments.limits, disk));
  }
  progress.reset();
  if (StoresOnlyPaths(options.format) || !arguments.like.empty()) {
    for (const std::string& change : ChangesSince(source)) {
      std::cerr << "kiln: note: " << change << '\n';
    }
  }
  return absl::OkStatus();
}

absl::Status RunQuantize(const Arguments& arguments) {
  if (!std::isfinite(arguments.epsilon) || arguments.epsilon <= 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("--epsilon must be finite and above 0, not ", arguments.epsilon));
  }
  ABSL_ASSIGN_OR_RETURN(const WriteOptions options, ChooseWriteOptions(arguments));
  ABSL_ASSIGN_OR_RETURN(const Record record, Open(arguments.in, arguments.limits));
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

// The server's flags, which a refusal names.
void AddLimitFlags(CLI::App& command, RecordLimits& limits) {
  const auto add = [&](const char* flag, auto& value, const char* what) {
    return command.add_option(flag, value, what)->type_name("N")->group("Limits");
  };
  add("--max-record-tensors", limits.tensors, "Tensors in a record")
      ->capture_default_str()
      ->check(CLI::NonNegativeNumber.description(""));
  add("--max-record-nesting", limits.nesting, "Depth of its tree")
      ->capture_default_str()
      ->check(CLI::Range(1, 1000));  // Trees are walked by recursion.
  add("--max-model-bytes", limits.bytes, "Its size once unzipped")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""));
  add("--max-rank", limits.rank, "Rank of a tensor")
      ->capture_default_str()
      ->check(CLI::Range(0, 64));
}

void AddFileFlags(CLI::App& command, Arguments& arguments) {
  command.add_option("IN", arguments.in, "The record to read")->type_name("")->required();
  command.add_option("OUT", arguments.out, "The file to write")->type_name("")->required();
  command.add_flag("--force", arguments.force, "Replace OUT if it exists");
}

}  // namespace

void AddRecordCommands(CLI::App& app, absl::Status& outcome) {
  const auto arguments = std::make_shared<Arguments>();  // The callbacks keep it alive.
  const auto add = [&](const char* name, const char* summary, const char* help,
                       absl::Status (*run)(const Arguments&)) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, summary)->footer(help);
    return *command.callback([&outcome, arguments, run] { outcome = run(*arguments); });
  };

  CLI::App& inspect = add("inspect", "Show what a record holds", kInspectHelp, RunInspect);
  inspect.add_option("FILE", arguments->in, "The record")->type_name("")->required();
  inspect.add_flag("--json", arguments->json, "Print one JSON object");
  inspect.add_flag("--stats", arguments->statistics,
                   "Add each tensor's min, max, mean and count of values that are not finite");

  CLI::App& convert =
      add("convert", "Write a record in another format or precision", kConvertHelp, RunConvert);
  AddFileFlags(convert, *arguments);
  convert.add_option("--precision", arguments->precision, "Default: each tensor keeps its type")
      ->check(CLI::IsMember({"half", "full", "double"}));
  convert
      .add_option("--like", arguments->like, "A record of the same module, whose form OUT takes")
      ->type_name("FILE");

  CLI::App& quantize =
      add("quantize-batch-norm", "Make weights for quantized_batch_norm from a float BatchNorm",
          kQuantizeHelp, RunQuantize);
  AddFileFlags(quantize, *arguments);
  quantize.add_flag("--json", arguments->json, "Print one JSON object");
  quantize.add_option("--module", arguments->modules, "A BatchNorm's path. Default: all of them")
      ->type_name("PATH")
      ->allow_extra_args(false);
  quantize.add_option("--epsilon", arguments->epsilon, "The BatchNorm's, which no record stores")
      ->capture_default_str();
  quantize.add_option("--type", arguments->type, "The type of t, which the weights must share")
      ->check(CLI::IsMember({"quint8", "qint8"}))
      ->capture_default_str();

  for (CLI::App* command : {&inspect, &convert, &quantize}) {
    AddLimitFlags(*command, arguments->limits);
  }
}

}  // namespace kiln
