// kiln upload and kiln export.

#include <filesystem>
#include <iostream>

#include "absl/status/status_macros.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/flags.h"
#include "client/cli/terminal/paths.h"
#include "client/cli/terminal/print.h"
#include "client/cli/terminal/progress.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kUploadExamples = R"(
Examples:
  kiln upload encoder runs/best --token-file admin.token
  kiln upload encoder model.pbtxt model.mpk --model-version 7 --token-file admin.token)";

constexpr std::string_view kExportExamples = R"(
Example:
  kiln export encoder backup/encoder --token-file admin.token)";

struct UploadArguments {
  std::string model;
  std::vector<std::string> paths;
  std::optional<int64_t> version;
  bool json = false;
};

struct ExportArguments {
  std::string model;
  std::string folder;
  std::optional<int64_t> version;
  bool json = false;
};

absl::Status RunUpload(const Client& client, const UploadArguments& arguments) {
  const std::vector<fs::path> files(arguments.paths.begin(), arguments.paths.end());
  for (const fs::path& path : files) ABSL_RETURN_IF_ERROR(CheckExists(path));
  std::optional<Progress> progress(std::in_place, "uploading");
  const auto show = [&](uint64_t done, uint64_t total) {
    progress->Show(done < total ? "uploading" : "the server is checking it", done, total);
  };
  const CallOptions options{.version = arguments.version, .progress = show};
  ABSL_ASSIGN_OR_RETURN(const v1::UploadResponse response,
                        client.Upload(arguments.model, files, options));
  progress.reset();
  if (!response.serving()) {
    Warn("a pin or a newer version keeps it from serving; see kiln load --pin");
  }
  if (arguments.json) return PrintJson(response);
  std::cout << "uploaded " << Printable(arguments.model) << " version " << response.version()
            << '\n';
  return absl::OkStatus();
}

absl::Status RunExport(const Client& client, const ExportArguments& arguments) {
  const fs::path folder = arguments.folder;
  std::optional<Progress> progress(std::in_place, "exporting");
  const auto show = [&](uint64_t done, uint64_t total) {
    progress->Show("exporting", done, total);
  };
  const CallOptions options{.version = arguments.version, .progress = show};
  ABSL_ASSIGN_OR_RETURN(const v1::VersionFiles exported,
                        client.Export(arguments.model, folder, options));
  progress.reset();
  if (arguments.json) return PrintJson(exported);
  std::cout << "exported " << Printable(arguments.model) << " version " << exported.version()
            << '\n';
  for (const v1::VersionFiles::File& file : exported.files()) {
    std::cout << Printable((folder / file.name()).native()) << '\n';
  }
  return absl::OkStatus();
}

}  // namespace

void AddUploadCommand(CommandLine& line) {
  const auto [upload, arguments] = AddServerCommand(
      line, {"upload", "Send a new version of a model, and serve it", kUploadExamples}, RunUpload,
      kNoTimeout);
  AddModelName(upload, arguments.model);
  upload.add_option("paths", arguments.paths, "A version's folder, or its record and manifest")
      ->type_name("PATH")
      ->required();
  AddVersionFlag(upload, arguments.version)->description("Its version. Default: the next");
  AddJsonFlag(upload, arguments.json);
}

void AddExportCommand(CommandLine& line) {
  const auto [exporter, arguments] =
      AddServerCommand(line, {"export", "Fetch the files of a model's version", kExportExamples},
                       RunExport, kNoTimeout);
  AddModelName(exporter, arguments.model);
  exporter.add_option("folder,--out", arguments.folder, "Where to write them")
      ->type_name("DIR")
      ->required();
  AddVersionFlag(exporter, arguments.version);
  AddJsonFlag(exporter, arguments.json);
}

}  // namespace kiln
