#include "core/record/write.h"

#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/record/formats/writers.h"
#include "core/record/gzip.h"

namespace kiln {
namespace {

absl::Status EncodeUnzipped(const Record& record, const WriteOptions& options, ByteSink sink) {
  switch (options.format) {
    case RecordFormat::kNamedMessagePack:
    case RecordFormat::kJson:
      return WriteNamed(record, options, sink);
    case RecordFormat::kBurnpack:
      return WriteBurnpack(record, options, sink);
    case RecordFormat::kSafetensors:
      return WriteSafetensors(record, options, sink);
    case RecordFormat::kBincode:
      break;
  }
  return absl::UnimplementedError("Kiln reads bincode but does not write it");
}

}  // namespace

absl::Status EncodeRecord(const Record& record, const WriteOptions& options, ByteSink sink) {
  if (!options.gzip) return EncodeUnzipped(record, options, sink);
  return Gzip([&](ByteSink zip) { return EncodeUnzipped(record, options, zip); }, sink);
}

absl::StatusOr<WriteOptions> WriteOptionsFor(const std::filesystem::path& file) {
  constexpr std::pair<std::string_view, WriteOptions> kExtensions[] = {
      {".mpk", {RecordFormat::kNamedMessagePack}},
      {".mpk.gz", {RecordFormat::kNamedMessagePack, true}},
      {".json", {RecordFormat::kJson}},
      {".json.gz", {RecordFormat::kJson, true}},
      {".bpk", {RecordFormat::kBurnpack}},
      {".safetensors", {RecordFormat::kSafetensors}},
  };
  const std::string name = absl::AsciiStrToLower(file.string());
  for (const auto& [extension, options] : kExtensions) {
    if (name.ends_with(extension)) return options;
  }
  return absl::InvalidArgumentError(
      absl::StrCat(Printable(file.string()),
                   ": the extension chooses the format, and must be .mpk, .mpk.gz, .json, "
                   ".json.gz, .bpk or .safetensors"));
}

absl::Status WriteRecord(const Record& record, const std::filesystem::path& file,
                         const WriteOptions& options, Disk& disk) {
  const absl::Status status = WriteAtomically(
      file, options.force, [&](ByteSink sink) { return EncodeRecord(record, options, sink); },
      disk);
  return status.ok() ? status : About(Printable(file.string()), status);
}

}  // namespace kiln
