#include "core/repository/load_estimate.h"

#include <algorithm>
#include <set>
#include <system_error>
#include <vector>

#include "core/importer/importer.h"
#include "core/os/files.h"
#include "core/record/shards.h"
#include "core/store/directory.h"
#include "core/store/subfolders.h"
#include "core/text/tokenizer.h"

namespace kiln {
namespace {

// The size of the largest of `files`, where an index counts with its shards.
size_t LargestOf(const std::vector<std::filesystem::path>& files) {
  size_t largest = 0;
  for (const std::filesystem::path& file : files) {
    size_t bytes = 0;
    for (const std::filesystem::path& piece : FilesOfRecord(file)) {
      std::error_code unreadable;
      const size_t size = std::filesystem::file_size(piece, unreadable);
      if (!unreadable) bytes += size;
    }
    largest = std::max(largest, bytes);
  }
  return largest;
}

std::set<std::filesystem::path> FoldersOf(const std::filesystem::path& version) {
  std::set<std::filesystem::path> folders = SubfoldersInUse(version);
  folders.insert(version);
  return folders;
}

}  // namespace

size_t EstimateWeights(const std::filesystem::path& version) {
  if (std::error_code absent; !std::filesystem::is_directory(version, absent)) {
    return LargestOf({version});
  }
  size_t bytes = 0;
  for (const std::filesystem::path& folder : FoldersOf(version)) {
    bytes += LargestOf(ListFolder(folder).value_or(FolderListing()).files);
  }
  return bytes;
}

size_t EstimateLoad(const std::filesystem::path& version) {
  // XLM-R's tokenizer takes about 30 times its file.
  constexpr size_t kTokenizerGrowth = 40;
  constexpr size_t kOverhead = 4 << 20;
  const size_t weights = EstimateWeights(version);
  const size_t record = weights + weights / 4 + kOverhead;
  if (std::error_code absent; !std::filesystem::is_directory(version, absent) ||
                              (!HasManifest(version) && !IsHuggingFaceFolder(version))) {
    return record;
  }
  size_t tokenizer = 0;
  for (const std::filesystem::path& folder : FoldersOf(version)) {
    tokenizer = std::max(tokenizer, LargestOf(Tokenizer::FilesIn(folder)));
  }
  // The weights that are packed from a record may be twice as wide.
  return record + 2 * weights + kTokenizerGrowth * tokenizer;
}

}  // namespace kiln
