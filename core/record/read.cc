#include "core/record/read.h"

#include <algorithm>
#include <functional>
#include <new>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/record/formats/detect.h"
#include "core/record/formats/readers.h"
#include "core/record/gzip.h"
#include "core/record/join.h"
#include "core/record/shards.h"

namespace kiln {
namespace {

// JSON is many times the size of its tensors, so it passes through memory a piece at a time.
constexpr size_t kPieceBytes = 256 << 10;

RecordBuilder StartRecord(RecordFormat format, bool gzipped, const RecordLimits& limits) {
  RecordBuilder builder(limits);
  builder.encoding() = {.format = format, .gzipped = gzipped};
  return builder;
}

absl::StatusOr<Record> ReadUnzipped(const Bytes& content, RecordBuilder builder) {
  switch (builder.encoding().format) {
    case RecordFormat::kNamedMessagePack:
      return ReadNamedMessagePack(content, std::move(builder));
    case RecordFormat::kBincode:
      return ReadBincode(content, std::move(builder));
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

absl::StatusOr<std::string> GunzipHead(std::string_view zipped) {
  std::string head(kHeadBytes, '\0');
  ABSL_ASSIGN_OR_RETURN(const size_t size, GzipReader(zipped, {}).Read(head));
  head.resize(size);
  return head;
}

// A first pass that keeps nothing refuses a bomb or a damaged gzip before it costs any memory.
absl::StatusOr<size_t> GunzippedSize(std::string_view zipped, const RecordLimits& limits) {
  GzipReader reader(zipped, limits);
  std::string piece(kPieceBytes, '\0');
  for (size_t size = 0;;) {
    ABSL_ASSIGN_OR_RETURN(const size_t count, reader.Read(piece));
    size += count;
    if (count < piece.size()) return size;
  }
}

absl::StatusOr<Record> ReadGzip(std::string_view zipped, const RecordLimits& limits) {
  ABSL_ASSIGN_OR_RETURN(const size_t size, GunzippedSize(zipped, limits));
  ABSL_ASSIGN_OR_RETURN(const std::string head, GunzipHead(zipped));
  ABSL_ASSIGN_OR_RETURN(const RecordFormat format, DetectFormat(head));
  GzipReader reader(zipped, limits);
  if (format == RecordFormat::kJson) {
    std::string piece(std::min(kPieceBytes, size), '\0');
    return ReadJson(
        [&]() -> absl::StatusOr<std::string_view> {
          ABSL_ASSIGN_OR_RETURN(const size_t count, reader.Read(piece));
          return std::string_view(piece.data(), count);
        },
        StartRecord(format, true, limits));
  }
  const Bytes content = Bytes::Allocate(size);
  ABSL_RETURN_IF_ERROR(reader.Read(content.room()).status());
  return ReadUnzipped(content, StartRecord(format, true, limits));
}

absl::StatusOr<Record> StreamJson(const InputFile& file, const RecordLimits& limits,
                                  Digest* digest) {
  std::string piece;
  size_t offset = 0;
  return ReadJson(
      [&]() -> absl::StatusOr<std::string_view> {
        piece.resize(std::min(kPieceBytes, file.size() - offset));
        ABSL_RETURN_IF_ERROR(file.Read(offset, piece));
        offset += piece.size();
        if (digest != nullptr) digest->Add(piece);
        return piece;
      },
      StartRecord(RecordFormat::kJson, false, limits));
}

absl::StatusOr<std::string> ReadHead(const InputFile& file, size_t size) {
  std::string head(std::min(size, file.size()), '\0');
  ABSL_RETURN_IF_ERROR(file.Read(0, head));
  return head;
}

absl::StatusOr<Record> ReadFile(const std::filesystem::path& path, const RecordLimits& limits,
                                Digests* digests) {
  Digest* digest = digests == nullptr ? nullptr : &((*digests)[path] = {});
  ABSL_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  ABSL_ASSIGN_OR_RETURN(const std::string head, ReadHead(file, kHeadBytes));
  std::optional<RecordFormat> format;
  if (!IsGzip(head)) {
    ABSL_ASSIGN_OR_RETURN(format, DetectFormat(head));
  }
  ABSL_RETURN_IF_ERROR(CheckRecordBytes(file.size(), limits));
  if (format == RecordFormat::kJson) return StreamJson(file, limits, digest);
  const Bytes content = Bytes::Allocate(file.size());
  ABSL_RETURN_IF_ERROR(file.Read(0, content.room()));
  if (digest != nullptr) digest->Add(content.view());
  if (!format.has_value()) return ReadGzip(content.view(), limits);
  return ReadUnzipped(content, StartRecord(*format, false, limits));
}

absl::Status CheckShard(const Record& shard, std::span<const std::string> tensors) {
  if (shard.format() != RecordFormat::kSafetensors) {
    return Invalid("it must be safetensors, but is ", Name(shard.format()));
  }
  for (const std::string& path : tensors) {
    if (shard.Find(path) == nullptr) return Invalid("it lacks the tensor ", Quoted(path));
  }
  return absl::OkStatus();
}

absl::StatusOr<Record> ReadShards(const std::filesystem::path& file, const RecordLimits& limits,
                                  Digests* digests) {
  ABSL_ASSIGN_OR_RETURN(const ShardIndex index, ShardIndex::Read(file, limits));
  if (digests != nullptr) (*digests)[file] = index.digest;
  const std::filesystem::path folder = file.parent_path();
  size_t bytes = 0;
  for (const auto& shard : index.shards) {
    const absl::StatusOr<InputFile> input = InputFile::Open(folder / shard.first);
    ABSL_RETURN_IF_ERROR(About("shard " + Quoted(shard.first), input.status()));
    ABSL_RETURN_IF_ERROR(CheckRecordBytes(bytes += input->size(), limits));
  }
  RecordJoiner joiner(limits);
  for (const auto& [name, tensors] : index.shards) {
    const absl::StatusOr<Record> shard = ReadFile(folder / name, limits, digests);
    absl::Status status = shard.ok() ? CheckShard(*shard, tensors) : shard.status();
    if (status.ok()) status = joiner.Add(*shard);
    ABSL_RETURN_IF_ERROR(About("shard " + Quoted(name), status));
  }
  return std::move(joiner).Finish();
}

absl::StatusOr<Record> ReadContent(std::string_view content, const RecordLimits& limits) {
  ABSL_RETURN_IF_ERROR(CheckRecordBytes(content.size(), limits));
  if (IsGzip(content)) return ReadGzip(content, limits);
  ABSL_ASSIGN_OR_RETURN(const RecordFormat format, DetectFormat(content.substr(0, kHeadBytes)));
  const Bytes copy = Bytes::Allocate(content.size());
  std::ranges::copy(content, copy.room().begin());
  return ReadUnzipped(copy, StartRecord(format, false, limits));
}

absl::StatusOr<Record> WithinMemory(absl::FunctionRef<absl::StatusOr<Record>()> read) {
  try {
    return read();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("there is not enough memory to read it");
  }
}

}  // namespace

absl::StatusOr<Record> ReadRecord(const std::filesystem::path& file, const RecordLimits& limits,
                                  Digests* digests) {
  const auto read = IsShardIndex(file) ? ReadShards : ReadFile;
  absl::StatusOr<Record> record = WithinMemory([&] { return read(file, limits, digests); });
  if (!record.ok()) return About(Printable(file.string()), record.status());
  return record;
}

absl::StatusOr<Record> ParseRecord(std::string_view content, const RecordLimits& limits) {
  return WithinMemory([&] { return ReadContent(content, limits); });
}

bool LooksLikeRecord(const std::filesystem::path& file) {
  const absl::StatusOr<InputFile> input = InputFile::Open(file);
  if (!input.ok()) return false;
  // Enough to unzip a whole head from, even if it does not shrink.
  absl::StatusOr<std::string> head = ReadHead(*input, 4 * kHeadBytes);
  if (head.ok() && IsGzip(*head)) head = GunzipHead(*head);
  return head.ok() && StartsAsRecord(std::string_view(*head).substr(0, kHeadBytes));
}

std::vector<std::filesystem::path> RecordsAmong(std::vector<std::filesystem::path> files) {
  std::vector<std::filesystem::path> indices = files;
  std::erase_if(indices, std::not_fn(IsShardIndex));
  std::erase_if(files, std::not_fn(LooksLikeRecord));
  for (const std::filesystem::path& index : indices) {
    const std::vector<std::filesystem::path> own = FilesOfRecord(index);
    const auto is_shard = [&](const auto& file) { return std::ranges::count(own, file) > 0; };
    if (std::ranges::count_if(files, is_shard) < 2) continue;
    std::erase_if(files, is_shard);
    files.push_back(index);
  }
  return files;
}

}  // namespace kiln
