#include "client/cli/init.h"

#include <CLI/CLI.hpp>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/draft/draft.h"
#include "core/record/output.h"
#include "core/tensor/text.h"

namespace kiln {
namespace {

struct InitArguments {
  std::string path;
  std::string out;
  std::string precision = "f32";
  bool print = false;
  bool force = false;
};

constexpr const char* kInitHelp = R"(
It writes model.pbtxt beside the record. From a Burn record that is a draft, in
which every guess is marked ASSUMED. From a Hugging Face folder of BERT,
DistilBERT, RoBERTa or ResNet it is complete.

Examples:
  kiln init artifacts/model.mpk
  kiln init all-MiniLM-L6-v2 --precision int8 --out models/embedder/1
  kiln init model.bpk --print)";

absl::Status WriteForInit(const std::filesystem::path& file, bool force, ByteSource content) {
  const absl::Status status = WriteAtomically(file, force, content);
  if (absl::IsAlreadyExists(status)) {
    return absl::AlreadyExistsError(Printable(file.native()) + " exists; --force replaces it");
  }
  return About(Printable(file.native()), status);
}

absl::Status CopyRecord(const std::filesystem::path& from, const std::filesystem::path& to,
                        bool force) {
  if (std::error_code absent; std::filesystem::equivalent(from, to, absent)) {
    return absl::OkStatus();
  }
  return WriteForInit(to, force, [&](ByteSink sink) -> absl::Status {
    std::ifstream source(from, std::ios::binary);
    std::vector<char> piece(1 << 20);
    while (source.read(piece.data(), std::ssize(piece)).gcount() > 0) {
      ABSL_RETURN_IF_ERROR(sink({piece.data(), static_cast<size_t>(source.gcount())}));
    }
    return source.eof() ? absl::OkStatus() : absl::ErrnoToStatus(errno, Printable(from.native()));
  });
}

absl::Status RunInit(const InitArguments& arguments) {
  const DType precision = arguments.precision == "bf16"   ? DType::kBf16
                          : arguments.precision == "int8" ? DType::kInt8
                                                          : DType::kFp32;
  ABSL_ASSIGN_OR_RETURN(const Draft draft, DraftManifest(arguments.path, precision));
  if (arguments.print) {
    std::cout << draft.manifest;
    return absl::OkStatus();
  }
  const std::filesystem::path folder =
      arguments.out.empty() ? draft.record.parent_path() : std::filesystem::path(arguments.out);
  const std::filesystem::path manifest = folder / "model.pbtxt";
  std::error_code error;
  // A record must not be copied under a manifest that then stays.
  if (!arguments.out.empty() && (arguments.force || !exists(symlink_status(manifest, error)))) {
    create_directories(folder, error);
    if (error) return absl::ErrnoToStatus(error.value(), Printable(folder.native()));
    ABSL_RETURN_IF_ERROR(
        CopyRecord(draft.record, folder / draft.record.filename(), arguments.force));
  }
  ABSL_RETURN_IF_ERROR(
      WriteForInit(manifest, arguments.force, [&](ByteSink sink) { return sink(draft.manifest); }));
  std::cout << Printable(absl::StrCat("wrote ", manifest.native(), ": ", draft.summary)) << '\n';
  if (draft.assumed > 0) {
    std::cout << "It is a draft. Check the " << draft.assumed << " marked ASSUMED";
    if (draft.left_out > 0) std::cout << ", and wire in the " << draft.left_out << " LEFT OUT";
    std::cout << ".\n";
  }
  return absl::OkStatus();
}

}  // namespace

void AddInitCommand(CLI::App& app, absl::Status& outcome) {
  const auto arguments = std::make_shared<InitArguments>();  // The callback keeps it alive.
  CLI::App& init =
      *app.add_subcommand("init", "Write a manifest for a Burn record or a Hugging Face folder")
           ->footer(kInitHelp)
           ->callback([&outcome, arguments] { outcome = RunInit(*arguments); });
  init.add_option("PATH", arguments->path, "A record, or the folder that holds it")
      ->type_name("")
      ->required();
  CLI::Option* out =
      init.add_option("--out", arguments->out, "Write into this folder, with a copy of the record")
          ->type_name("DIR");
  init.add_flag("--print", arguments->print, "Print the manifest, and write nothing")
      ->excludes(out);
  init.add_option("--precision", arguments->precision, "The type in which the model multiplies")
      ->check(CLI::IsMember({"f32", "bf16", "int8"}))
      ->capture_default_str();
  init.add_flag("--force", arguments->force, "Replace files that exist");
}

}  // namespace kiln
