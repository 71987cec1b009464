#include "core/text/tokenizer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/errors/quote.h"
#include "core/os/files.h"
#include "core/text/interface.h"

namespace kiln {
namespace {

// What stands in for tokenizer.json. Which one is read depends on the tokenizer's class. Load()
// refuses the classes of spiece.model by name.
constexpr std::array kOlderVocabularies = {"vocab.txt",    "vocab.json",
                                           "spm.model",    "sentencepiece.bpe.model",
                                           "spiece.model", "tokenizer.model"};
constexpr std::array kSettingsFiles = {"tokenizer_config.json", "special_tokens_map.json",
                                       "added_tokens.json", "merges.txt", "config.json"};

KilnText AsText(std::string_view text) { return {text.data(), text.size()}; }

std::optional<int32_t> IdIfAny(int32_t id) { return id < 0 ? std::nullopt : std::optional(id); }

// What one call of the library gives.
class Results {
 public:
  explicit Results(bool origins = false) : origins_(origins) {}
  Results(const Results&) = delete;
  Results& operator=(const Results&) = delete;

  const KilnReceiver* receiver() const { return &receiver_; }
  absl::Status Failure(int code) const {
    return {static_cast<absl::StatusCode>(code), Printable(text)};
  }

  std::string text;
  std::vector<Tokens> tokens;

 private:
  static void TakeText(void* self, KilnText text) noexcept {
    static_cast<Results*>(self)->text.assign(text.data, text.size);
  }

  static void TakeTokens(void* self, const KilnToken* tokens, size_t count, bool cut) noexcept {
    Results& results = *static_cast<Results*>(self);
    Tokens& taken = results.tokens.emplace_back();
    taken.cut = cut;
    taken.ids.reserve(count);
    taken.type_ids.reserve(count);
    taken.origins.reserve(results.origins_ ? count : 0);
    for (const KilnToken& token : std::span(tokens, count)) {
      taken.ids.push_back(token.id);
      taken.type_ids.push_back(token.type_id);
      if (results.origins_)
        taken.origins.push_back({token.text, token.word, token.start, token.end});
    }
  }

  const bool origins_;
  const KilnReceiver receiver_ = {this, TakeText, TakeTokens};
};

}  // namespace

struct Tokenizer::Parts {
  ~Parts() { kiln_tokenizer_free(handle); }

  KilnTokenizer* handle = nullptr;
  KilnTokenizerFacts facts = {};
};

std::vector<std::filesystem::path> Tokenizer::FilesIn(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  if (IsThere(folder / "tokenizer.json")) {
    files.push_back(folder / "tokenizer.json");
  } else {
    for (const char* name : kOlderVocabularies) {
      if (IsThere(folder / name)) files.push_back(folder / name);
    }
  }
  if (files.empty()) return files;
  for (const char* name : kSettingsFiles) {
    if (IsThere(folder / name)) files.push_back(folder / name);
  }
  return files;
}

absl::StatusOr<std::unique_ptr<const Tokenizer>> Tokenizer::Load(
    const std::filesystem::path& folder, const LoadOptions& options) {
  const KilnLoadOptions wanted = {.most_bytes = options.most_bytes,
                                  .most_text_bytes = kMostTextBytes,
                                  .most_tokens = kMostTokens,
                                  .lower_case = options.lower_case};
  auto parts = std::make_unique<Parts>();
  Results results;
  if (const int code = kiln_tokenizer_load(AsText(folder.native()), &wanted, &parts->handle,
                                           &parts->facts, results.receiver())) {
    return results.Failure(code);
  }
  return std::unique_ptr<const Tokenizer>(new Tokenizer(std::move(parts)));
}

Tokenizer::Tokenizer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Tokenizer::~Tokenizer() = default;

absl::StatusOr<Tokens> Tokenizer::Encode(std::string_view text,
                                         std::optional<std::string_view> pair,
                                         const Options& options) const {
  const KilnEncodeOptions wanted = {.max_tokens = options.max_tokens.value_or(0),
                                    .has_max_tokens = options.max_tokens.has_value(),
                                    .cut_left = options.cut_left,
                                    .add_special_tokens = options.add_special_tokens,
                                    .origins = options.origins};
  const KilnText second = AsText(pair.value_or(""));
  Results results(options.origins);
  if (const int code = kiln_tokenizer_encode(parts_->handle, AsText(text), pair ? &second : nullptr,
                                             &wanted, results.receiver())) {
    return results.Failure(code);
  }
  return std::move(results.tokens.front());
}

absl::StatusOr<std::vector<Tokens>> Tokenizer::EncodeWindows(std::string_view question,
                                                             std::string_view passage,
                                                             int64_t max_tokens,
                                                             int64_t overlap) const {
  Results results(/*origins=*/true);
  if (const int code =
          kiln_tokenizer_encode_windows(parts_->handle, AsText(question), AsText(passage),
                                        max_tokens, overlap, results.receiver())) {
    return results.Failure(code);
  }
  return std::move(results.tokens);
}

std::string Tokenizer::Spelling(int32_t id) const {
  Results results;
  kiln_tokenizer_spell(parts_->handle, id, results.receiver());
  return std::move(results.text);
}

absl::StatusOr<std::string> Tokenizer::Join(std::span<const std::string> spellings) const {
  std::vector<KilnText> texts(spellings.size());
  std::ranges::transform(spellings, texts.begin(), AsText);
  Results results;
  if (const int code =
          kiln_tokenizer_join(parts_->handle, texts.data(), texts.size(), results.receiver())) {
    return results.Failure(code);
  }
  return std::move(results.text);
}

bool Tokenizer::IsSpecial(int32_t id) const {
  return kiln_tokenizer_is_special(parts_->handle, id);
}

std::optional<int32_t> Tokenizer::pad_id() const { return IdIfAny(parts_->facts.pad_id); }
std::optional<int32_t> Tokenizer::unknown_id() const { return IdIfAny(parts_->facts.unknown_id); }
std::optional<int32_t> Tokenizer::cls_id() const { return IdIfAny(parts_->facts.cls_id); }
bool Tokenizer::marks_subwords() const { return parts_->facts.marks_subwords; }
size_t Tokenizer::bytes() const { return parts_->facts.bytes; }

std::string Lowercase(std::string_view utf8) {
  Results results;
  kiln_lowercase(AsText(utf8), results.receiver());
  return std::move(results.text);
}

}  // namespace kiln
