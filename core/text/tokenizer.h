// Turns text into the tokens that transformers would give for the same folder.

#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace kiln {

// The tokens of one text or pair.
struct Tokens {
  struct Origin {
    // 0 for the first text, 1 for the second, and -1 for a special token that was added.
    int32_t text = -1;
    // Which word of that text it belongs to. Words that were cut off on the left do not count.
    int32_t word = -1;
    // In bytes of that text, at the bounds of characters.
    uint32_t start = 0;
    uint32_t end = 0;
  };

  size_t size() const { return ids.size(); }

  std::vector<int32_t> ids;
  // Zeros if transformers passes no `token_type_ids` to the model.
  std::vector<uint8_t> type_ids;
  // Empty unless they were asked for.
  std::vector<Origin> origins;
  // Whether the text had more tokens than these.
  bool cut = false;
};

// Thread-safe. It starts no threads.
class Tokenizer {
 public:
  // The most bytes of one text that are tokenized, the most tokens that a call returns, and the
  // most memory that it takes, with its result.
  static constexpr size_t kMostTextBytes = 1 << 20;
  static constexpr size_t kMostTokens = 1 << 18;
  static constexpr size_t kScratchBytes = 32 << 20;

  struct LoadOptions {
    // Lowercases before the folder's own normalization, as sentence-transformers does.
    bool lower_case = false;
    // RESOURCE_EXHAUSTED, naming --max-model-bytes, if loading would take more.
    size_t most_bytes = SIZE_MAX;
  };

  struct Options {
    // With the special tokens. A pair loses tokens from its longer text first.
    std::optional<int64_t> max_tokens;
    bool cut_left = false;
    bool add_special_tokens = true;
    bool origins = false;
  };

  // The files in `folder` that Load() reads. Empty if it has no tokenizer.
  static std::vector<std::filesystem::path> FilesIn(const std::filesystem::path& folder);

  // UNIMPLEMENTED, by name, for a tokenizer or a setting that it cannot follow exactly.
  static absl::StatusOr<std::unique_ptr<const Tokenizer>> Load(const std::filesystem::path& folder,
                                                               const LoadOptions& options);
  ~Tokenizer();

  // With `max_tokens`, a text may have any length: only as much of it is tokenized as decides the
  // result. INVALID_ARGUMENT if that is more than kMostTextBytes, or needs over 64 KiB of it at
  // once; if a text is not UTF-8; or if `max_tokens` leaves no room beside the special tokens.
  absl::StatusOr<Tokens> Encode(std::string_view text, std::optional<std::string_view> pair,
                                const Options& options) const;

  // `question` with each window of `passage`, with origins. Each window shares `overlap` tokens
  // with the one before it. INVALID_ARGUMENT if the question leaves a window no more than that, and
  // one window is not enough.
  absl::StatusOr<std::vector<Tokens>> EncodeWindows(std::string_view question,
                                                    std::string_view passage, int64_t max_tokens,
                                                    int64_t overlap) const;

  // A token's entry in the vocabulary.
  std::string Spelling(int32_t id) const;
  // Spellings as one text, as transformers' convert_tokens_to_string() joins them.
  absl::StatusOr<std::string> Join(std::span<const std::string> spellings) const;

  // Whether it is among transformers' all_special_ids.
  bool IsSpecial(int32_t id) const;
  std::optional<int32_t> pad_id() const;
  std::optional<int32_t> unknown_id() const;
  std::optional<int32_t> cls_id() const;
  // Whether a token that continues a word is spelled with a prefix, such as "##".
  bool marks_subwords() const;

  // An estimate of the memory that it holds.
  size_t bytes() const;

 private:
  struct Parts;

  explicit Tokenizer(std::unique_ptr<Parts> parts);

  const std::unique_ptr<const Parts> parts_;
};

// As Python's str.lower().
std::string Lowercase(std::string_view utf8);

}  // namespace kiln
