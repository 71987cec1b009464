// kiln convert.

#include "client/cli/records/convert.h"

#include <iostream>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands/command_line.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/flags.h"
#include "client/cli/records/open.h"
#include "client/cli/terminal/progress.h"
#include "core/importer/burn/guess.h"
#include "core/record/write.h"

namespace kiln {
namespace {

constexpr std::string_view kConvertHelp = R"(
OUT's extension chooses its format: .bpk, .safetensors, .mpk, .mpk.gz, .json or
.json.gz. Either the whole file appears or nothing changes.

--like takes the names, constants and ids from another record of the same module,
such as an untrained one saved by the Burn that is to load OUT. It gives names to
a .bin record, and takes a .bpk back to an older Burn.

Examples:
  kiln convert old.mpk new.bpk --precision full
  kiln convert old.bin new.bpk --like untrained.bpk)";

struct ConvertArguments : FileArguments {
  std::string precision;
  std::string like;
  RecordLimits limits;
};

absl::StatusOr<WriteOptions> ChooseWriteOptions(const ConvertArguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(WriteOptions options, WriteOptionsFor(arguments.out));
  options.force = arguments.force;
  if (arguments.precision == "half") options.precision = Precision::kHalf;
  if (arguments.precision == "full") options.precision = Precision::kFull;
  if (arguments.precision == "double") options.precision = Precision::kDouble;
  return options;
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

absl::Status RunConvert(const ConvertArguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(const WriteOptions options, ChooseWriteOptions(arguments));
  std::optional<Progress> progress(std::in_place, "reading");
  ABSL_ASSIGN_OR_RETURN(const Record source, OpenRecord(arguments.in, arguments.limits));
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
    ABSL_ASSIGN_OR_RETURN(const Record pattern, OpenRecord(arguments.like, arguments.limits));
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

}  // namespace

void AddConvertCommand(CommandLine& line) {
  const auto [convert, arguments] = AddCommand(
      line, {"convert", "Write a record in another format or precision", kConvertHelp}, RunConvert);
  AddFileFlags(convert, arguments);
  convert.add_option("--precision", arguments.precision, "Default: each tensor keeps its type")
      ->check(CLI::IsMember({"half", "full", "double"}));
  convert.add_option("--like", arguments.like, "A record of the same module, whose form OUT takes")
      ->type_name("FILE");
  AddLimitFlags(convert, arguments.limits);
  line.taking_empty_values.insert(&convert);
}

}  // namespace kiln
