#include "core/record/read.h"

#include <algorithm>
#include <new>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "core/record/formats/detect.h"
#include "core/record/formats/readers.h"
#include "core/tensor/text.h"

namespace kiln {
namespace {

absl::StatusOr<Record> ReadContent(Bytes content, const RecordLimits& limits) {
  RecordBuilder builder(limits);
  if (IsGzip(content.view())) {
    builder.encoding().gzipped = true;
    ABSL_ASSIGN_OR_RETURN(content, Gunzip(content.view(), limits));
  }
  ABSL_ASSIGN_OR_RETURN(builder.encoding().format,
                        DetectFormat(content.view().substr(0, kHeadBytes)));
  switch (builder.encoding().format) {
    case RecordFormat::kNamedMessagePack:
      return ReadNamedMessagePack(content, std::move(builder));
    case RecordFormat::kBincode:
      return absl::UnimplementedError("Kiln does not read bincode");
    case RecordFormat::kBurnpack:
      return ReadBurnpack(content, std::move(builder));
    case RecordFormat::kSafetensors:
      return ReadSafetensors(content, std::move(builder));
    case RecordFormat::kJson:
      break;
  }
  std::string_view text = content.view();
  return ReadJson([&]() -> absl::StatusOr<std::string_view> { return std::exchange(text, {}); },
                  std::move(builder));
}

// JSON is many times the size of its tensors, so it is never in memory all at once.
absl::StatusOr<Record> StreamJson(const InputFile& file, const RecordLimits& limits) {
  constexpr size_t kPieceBytes = 256 << 10;
  std::string piece;
  size_t offset = 0;
  RecordBuilder builder(limits);
  builder.encoding().format = RecordFormat::kJson;
  return ReadJson(
      [&]() -> absl::StatusOr<std::string_view> {
        piece.resize(std::min(kPieceBytes, file.size() - offset));
        ABSL_RETURN_IF_ERROR(file.Read(offset, piece));
        offset += piece.size();
        return piece;
      },
      std::move(builder));
}

absl::StatusOr<std::string> ReadHead(const InputFile& file) {
  std::string head(std::min(kHeadBytes, file.size()), '\0');
  ABSL_RETURN_IF_ERROR(file.Read(0, head));
  return head;
}

absl::StatusOr<Record> ReadFile(const std::filesystem::path& path, const RecordLimits& limits) {
  ABSL_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  ABSL_ASSIGN_OR_RETURN(const std::string head, ReadHead(file));
  std::optional<RecordFormat> format;
  if (!IsGzip(head)) {
    ABSL_ASSIGN_OR_RETURN(format, DetectFormat(head));
  }
  ABSL_RETURN_IF_ERROR(CheckRecordBytes(file.size(), limits));
  if (format == RecordFormat::kJson) return StreamJson(file, limits);
  ABSL_ASSIGN_OR_RETURN(Bytes content, file.ReadAll());
  return ReadContent(std::move(content), limits);
}

absl::StatusOr<Record> WithinMemory(absl::FunctionRef<absl::StatusOr<Record>()> read) {
  try {
    return read();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("there is not enough memory to read it");
  }
}

}  // namespace

absl::StatusOr<Record> ReadRecord(const std::filesystem::path& file, const RecordLimits& limits) {
  absl::StatusOr<Record> record = WithinMemory([&] { return ReadFile(file, limits); });
  if (!record.ok()) return About(Printable(file.string()), record.status());
  return record;
}

absl::StatusOr<Record> ParseRecord(std::string_view content, const RecordLimits& limits) {
  ABSL_RETURN_IF_ERROR(CheckRecordBytes(content.size(), limits));
  return WithinMemory([&] { return ReadContent(Bytes::CopyOf(content), limits); });
}

bool LooksLikeRecord(const std::filesystem::path& file) {
  const absl::StatusOr<InputFile> input = InputFile::Open(file);
  if (!input.ok()) return false;
  const absl::StatusOr<std::string> head = ReadHead(*input);
  return head.ok() && StartsAsRecord(IsGzip(*head) ? GunzipHead(*head, kHeadBytes) : *head);
}

}  // namespace kiln
