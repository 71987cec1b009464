#include "client/cli/records/model_folder.h"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <set>
#include <string>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "core/errors/quote.h"
#include "core/os/files.h"
#include "core/record/read.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

// Other files, such as the same weights in another format, may be many times the record's size.
bool DescribesModel(const fs::path& file) {
  // A SentencePiece tokenizer is a .model or an .spm.
  constexpr std::string_view kOwnKinds[] = {".model", ".spm",   ".tiktoken", ".bpe",
                                            ".vocab", ".names", ".labels"};
  constexpr std::string_view kTexts[] = {".json", ".jsonl", ".txt",   ".csv",   ".tsv", ".yaml",
                                         ".yml",  ".toml",  ".pbtxt", ".codes", ""};
  constexpr std::string_view kWords[] = {"config", "modules", "token", "vocab",  "merges",  "bpe",
                                         "label",  "class",   "dict",  "synset", "categor", "tags",
                                         "word",   "char",    "param", "setting"};
  const std::string extension = file.extension();
  const std::string stem = absl::AsciiStrToLower(file.stem().native());
  const auto in_stem = [&](std::string_view word) { return absl::StrContains(stem, word); };
  return std::ranges::count(kOwnKinds, extension) > 0 ||
         (std::ranges::count(kTexts, extension) > 0 && std::ranges::any_of(kWords, in_stem) &&
          !LooksLikeRecord(file));
}

// sentence-transformers keeps a module's settings in a folder such as 1_Pooling.
bool IsPartOfModel(const fs::path& folder) {
  const std::string name = folder.filename();
  const size_t digits = name.find_first_not_of("0123456789");
  return name == "tokenizer" || (digits > 0 && digits != std::string::npos && name[digits] == '_');
}

absl::Status AddDescriptions(const fs::path& folder, const fs::path& within, Copies& copies) {
  ABSL_ASSIGN_OR_RETURN(const FolderListing listing, ListFolder(folder));
  for (const fs::path& file : listing.files) {
    if (std::error_code dangling; fs::is_regular_file(file, dangling) && DescribesModel(file)) {
      copies[within / file.filename()] = file;
    }
  }
  for (const fs::path& inner : listing.folders) {
    if (!within.empty() || !IsPartOfModel(inner)) continue;
    ABSL_RETURN_IF_ERROR(AddDescriptions(inner, inner.filename(), copies));
  }
  return absl::OkStatus();
}

bool HaveSameBytes(const fs::path& a, const fs::path& b) {
  std::error_code absent;
  if (fs::equivalent(a, b, absent)) return true;
  if (!fs::is_regular_file(b, absent)) return false;
  std::ifstream first(a, std::ios::binary);
  std::ifstream second(b, std::ios::binary);
  using Bytes = std::istreambuf_iterator<char>;
  return first && second && std::equal(Bytes(first), Bytes(), Bytes(second), Bytes());
}

absl::Status CheckAbsent(const fs::path& file) {
  if (!IsThere(file)) return absl::OkStatus();
  return absl::AlreadyExistsError(Printable(file.native()) + " exists; --force replaces it");
}

absl::Status WriteInFolder(const fs::path& file, bool force, ByteSource content) {
  std::error_code error;
  if (file.has_parent_path()) fs::create_directories(file.parent_path(), error);
  if (error) return FileError(error.value(), file.parent_path());
  return About(Printable(file.native()), WriteAtomically(file, force, content));
}

}  // namespace

absl::StatusOr<Copies> FilesOfModel(const Draft& draft) {
  Copies copies;
  std::set<fs::path> subfolders = {""};
  for (const fs::path& file : draft.files) {
    copies[file] = draft.folder / file;
    subfolders.insert(file.parent_path());
  }
  for (const fs::path& within : subfolders) {
    ABSL_RETURN_IF_ERROR(AddDescriptions(draft.folder / within, within, copies));
  }
  return copies;
}

absl::Status WriteModelFolder(const fs::path& folder, const Copies& copies,
                              std::string_view manifest, bool force) {
  const fs::path manifest_file = folder / "model.pbtxt";
  if (!force) {
    ABSL_RETURN_IF_ERROR(CheckAbsent(manifest_file));
  }
  Copies needed;
  for (const auto& [name, source] : copies) {
    if (HaveSameBytes(source, folder / name)) continue;
    if (!force) {
      ABSL_RETURN_IF_ERROR(CheckAbsent(folder / name));
    }
    needed[name] = source;
  }
  for (const auto& [name, source] : needed) {
    ABSL_RETURN_IF_ERROR(WriteInFolder(folder / name, force,
                                       [&](ByteSink sink) { return ReadPieces(source, sink); }));
  }
  return WriteInFolder(manifest_file, force, [&](ByteSink sink) { return sink(manifest); });
}

}  // namespace kiln
