// kiln init, which writes a manifest.

#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands/command_line.h"
#include "client/cli/commands/commands.h"
#include "client/cli/records/model_folder.h"
#include "core/errors/quote.h"
#include "core/importer/importer.h"
#include "core/importer/precision.h"
#include "core/os/files.h"

namespace kiln {
namespace {

struct InitArguments {
  std::string path;
  std::string out;
  std::string example;
  std::string precision = "f32";
  bool print = false;
  bool force = false;
};

constexpr std::string_view kInitHelp = R"(
It writes model.pbtxt beside the record. From a Burn record that is a draft, in
which every guess is marked ASSUMED, and which loads only once an example proves
it or you delete `draft: true`. From a Hugging Face folder it is complete, and is
what the server makes of that folder.

Examples:
  kiln init artifacts/model.mpk --example example.safetensors
  kiln init all-MiniLM-L6-v2 --precision int8 --out models/embedder/1
  kiln init model.bpk --print)";

void ReportFilesLeft(const std::filesystem::path& source, const Copies& copies,
                     const std::filesystem::path& out) {
  std::vector<std::string> names;
  for (const auto& file : ListFolder(source).value_or(FolderListing()).files) {
    if (!copies.contains(file.filename()) && !IsThere(out / file.filename())) {
      names.push_back(file.filename());
    }
  }
  if (names.empty()) return;
  std::cout << "not copied: " << ListNames({names.begin(), names.end()}) << '\n';
}

absl::Status RunInit(const InitArguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(const DType precision, ParsePrecision(arguments.precision));
  ABSL_ASSIGN_OR_RETURN(const Draft draft,
                        DraftManifest(arguments.path, precision, arguments.example));
  if (arguments.print) {
    std::cout << draft.manifest;
    return absl::OkStatus();
  }
  std::filesystem::path folder = arguments.out;
  if (folder.empty() && draft.folder != ".") folder = draft.folder;
  Copies copies;
  if (!arguments.out.empty()) {
    ABSL_ASSIGN_OR_RETURN(copies, FilesOfModel(draft));
  }
  if (!arguments.example.empty()) {
    copies[std::filesystem::path(arguments.example).filename()] = arguments.example;
  }
  ABSL_RETURN_IF_ERROR(WriteModelFolder(folder, copies, draft.manifest, arguments.force));
  const std::filesystem::path manifest = folder / "model.pbtxt";
  std::cout << Printable(absl::StrCat("wrote ", manifest.native(), ": ", draft.summary)) << '\n';
  if (!arguments.out.empty()) ReportFilesLeft(draft.folder, copies, folder);
  if (!draft.no_text.ok()) {
    std::cout << "It takes tensors but no text: " << Printable(draft.no_text.message()) << '\n';
  }
  if (!draft.no_image.ok()) {
    std::cout << "It takes tensors but no photos: " << Printable(draft.no_image.message()) << '\n';
  }
  if (draft.assumed > 0) {
    std::cout << "It is a draft. Check the " << draft.assumed << " marked ASSUMED";
    if (draft.left_out > 0) std::cout << ", and wire in the " << draft.left_out << " LEFT OUT";
    std::cout << ".\nIt loads once "
              << (arguments.example.empty() ? "you give it an example, or delete `draft: true`"
                                            : "it gives the example's outputs")
              << "; kiln-server --check tells.\n";
  }
  return absl::OkStatus();
}

}  // namespace

void AddInitCommand(CommandLine& line) {
  const auto [init, arguments] = AddCommand(
      line, {"init", "Write a manifest for a Burn record or a Hugging Face folder", kInitHelp},
      RunInit);
  init.add_option("PATH", arguments.path, "A record, or the folder that holds it")
      ->type_name("")
      ->required();
  CLI::Option* out =
      init.add_option(
              "--out", arguments.out,
              "Write into this folder, with the record, configuration, tokenizer and labels")
          ->type_name("DIR");
  init.add_flag("--print", arguments.print, "Print the manifest, and write nothing")->excludes(out);
  init.add_option("--example", arguments.example,
                  "Inputs and their expected outputs, as safetensors, to prove the model with")
      ->type_name("FILE");
  init.add_option("--precision", arguments.precision, "The type in which the model multiplies")
      ->check(CLI::IsMember({"f32", "bf16", "int8"}, CLI::ignore_case))
      ->capture_default_str();
  init.add_flag("--force", arguments.force, "Replace files that exist");
}

}  // namespace kiln
