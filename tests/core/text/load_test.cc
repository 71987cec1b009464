// The folders that are refused, and the files that a load reads.

#include <sys/stat.h>

#include "tests/core/text/recorded.h"

namespace kiln::test {
namespace {

constexpr auto kUnimplemented = absl::StatusCode::kUnimplemented;

// Loads the recorded case `name` with one file replaced.
absl::Status LoadWith(const std::string& name, std::string_view file, std::string_view content) {
  const RecordedFolder folder(name);
  folder.Write(file, content);
  return Tokenizer::Load(folder.path(), {}).status();
}

// Loads it with `patch` merged into its tokenizer.json.
absl::Status LoadPatched(const std::string& name, std::string_view patch) {
  auto file = nlohmann::json::parse(ReadBytes(RecordedFolder(name).path() / "tokenizer.json"));
  file.merge_patch(nlohmann::json::parse(patch));
  return LoadWith(name, "tokenizer.json", file.dump());
}

TEST(Load, RefusesByNameWhatItCannotFollow) {
  const auto with = [](std::string_view config) {
    return LoadWith("Bert", "tokenizer_config.json", config);
  };
  EXPECT_THAT(with(R"({"tokenizer_class": "BertJapaneseTokenizer"})"),
              Fails(kUnimplemented, "BertJapaneseTokenizer"));
  EXPECT_THAT(with(R"({"auto_map": {"AutoTokenizer": ["own.Tokenizer", null]}})"),
              Fails(kUnimplemented, "auto_map"));
  EXPECT_THAT(with(R"({"fast_tokenizer_files": ["tokenizer.4.0.json"]})"),
              Fails(kUnimplemented, "fast_tokenizer_files"));
  EXPECT_THAT(with(R"({"tokenizer_class": "XLMRobertaTokenizer"})"),
              Fails(kUnimplemented, "for a Unigram", "has a WordPiece", "TokenizersBackend"));
  EXPECT_THAT(LoadWith("Bert", "config.json", R"({"model_type": "qwen2"})"),
              Fails(kUnimplemented, "model_type", "qwen2"));
  EXPECT_THAT(LoadPatched("BpeAsSaved", R"({"model": {"dropout": 0.1}})"),
              Fails(kUnimplemented, "dropout"));
  EXPECT_THAT(LoadPatched("UnigramAsSaved", R"({"post_processor": {"type": "TemplateProcessing",
                  "single": [], "pair": [], "special_tokens": {}}})"),
              Fails(kUnimplemented, "post_processor"));

  const RecordedFolder folder("XlmRoberta");
  std::filesystem::rename(folder.path() / "tokenizer.json",
                          folder.path() / "sentencepiece.bpe.model");
  EXPECT_THAT(Tokenizer::FilesIn(folder.path()), testing::SizeIs(3));
  EXPECT_THAT(Tokenizer::Load(folder.path(), {}), Fails(kUnimplemented, "SentencePiece"));
}

TEST(Load, NamesTheFileThatIsWrong) {
  EXPECT_THAT(LoadWith("Bert", "tokenizer.json", ""), IsInvalid("tokenizer.json", "EOF"));
  EXPECT_THAT(LoadWith("Bert", "config.json", "[]"), IsInvalid("config.json"));
  EXPECT_THAT(LoadWith("Bert", "tokenizer_config.json", R"({"do_lower_case": "no"})"),
              IsInvalid("tokenizer_config.json", "do_lower_case"));
  EXPECT_THAT(LoadWith("Bert", "tokenizer_config.json", R"({"cls_token": null})"),
              IsInvalid("cls_token"));
  EXPECT_THAT(LoadWith("Bert", "added_tokens.json", R"({"a": -1})"),
              IsInvalid("added_tokens.json"));
  EXPECT_THAT(LoadWith("MpNet", "vocab.txt", "a\nb\n"), IsInvalid("lacks", "[UNK]"));
  EXPECT_THAT(LoadWith("MpNet", "vocab.txt", "[UNK]\n\xe9\n"), IsInvalid("vocab.txt", "UTF-8"));
  EXPECT_THAT(LoadWith("RobertaFromMerges", "merges.txt", "a b c\n"), IsInvalid("merges.txt"));
  EXPECT_THAT(LoadWith("RobertaFromMerges", "merges.txt", "a 窑\n"), IsInvalid("窑"));
  EXPECT_THAT(LoadPatched("Bert", R"({"model": {"vocab": {"a": 4000000000}}})"),
              IsInvalid("4000000000"));

  const RecordedFolder folder("MpNet");
  std::filesystem::remove(folder.path() / "vocab.txt");
  EXPECT_THAT(Tokenizer::FilesIn(folder.path()), testing::IsEmpty());
  EXPECT_THAT(Tokenizer::Load(folder.path(), {}), IsInvalid("tokenizer.json or vocab.txt"));
  mkfifo((folder.path() / "vocab.txt").c_str(), 0600);
  EXPECT_THAT(Tokenizer::Load(folder.path(), {}), IsInvalid("vocab.txt", "regular"));
}

TEST(Load, TakesJsonWithAByteOrderMark) {
  EXPECT_THAT(LoadWith("Bert", "tokenizer_config.json", "\xef\xbb\xbf{}"), IsOk());
}

TEST(Load, TurnsAPanicOfTheCrateIntoAQuietError) {
  testing::internal::CaptureStderr();
  EXPECT_THAT(LoadPatched("UnigramAsSaved", R"({"normalizer": {"type": "Precompiled",
                  "normalizers": null, "precompiled_charsmap": "AA=="}})"),
              IsInvalid("the tokenizer failed"));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(Load, StaysWithinItsMemory) {
  for (const char* name : {"Bert", "RobertaFromMerges", "XlmRoberta"}) {
    const RecordedFolder folder(name);
    const size_t bytes = Must(Tokenizer::Load(folder.path(), {}))->bytes();
    EXPECT_THAT(Tokenizer::Load(folder.path(), {.most_bytes = bytes}),
                Fails(absl::StatusCode::kResourceExhausted, "--max-model-bytes"));
    EXPECT_THAT(Tokenizer::Load(folder.path(), {.most_bytes = 4 * bytes}), IsOk()) << name;
  }
}

TEST(Load, NeedsOnlyTheFilesThatItLists) {
  for (const char* name : {"Bert", "RobertaFromMerges", "AddedTokensInOlderFiles"}) {
    const RecordedFolder folder(name);
    const std::vector<std::filesystem::path> files(
        std::filesystem::directory_iterator(folder.path()), {});
    folder.Write("README.md", "");
    EXPECT_THAT(Tokenizer::FilesIn(folder.path()), testing::UnorderedElementsAreArray(files));
  }
}

TEST(Lowercase, FollowsUnicode) { EXPECT_EQ(Lowercase("CAFÉ ΟΔΟΣ İ"), "café οδος i̇"); }

}  // namespace
}  // namespace kiln::test
