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
  EXPECT_THAT(LoadWith("Bert", "config.json", R"({"model_type": "llama"})"),
              Fails(kUnimplemented, "model_type", "llama"));
  EXPECT_THAT(LoadPatched("BpeAsSaved", R"({"model": {"dropout": 0.1}})"),
              Fails(kUnimplemented, "dropout"));
  EXPECT_THAT(LoadPatched("UnigramAsSaved", R"({"post_processor": {"type": "TemplateProcessing",
                  "single": [], "pair": [], "special_tokens": {}}})"),
              Fails(kUnimplemented, "post_processor"));

  const std::string pairs = Recorded()["parts"]["$pairs.model"];
  EXPECT_THAT(LoadWith("Deberta", "spm.model", FromBase64(pairs)),
              Fails(kUnimplemented, "spm.model", "Unigram", "has model_type 2"));
  const auto with_pieces = [](std::string_view config) {
    return LoadWith("Deberta", "tokenizer_config.json", config);
  };
  EXPECT_THAT(with_pieces(R"({"tokenizer_class": "TokenizersBackend"})"),
              Fails(kUnimplemented, "only from tokenizer.json", "SentencePiece"));
  EXPECT_THAT(with_pieces(R"({"tokenizer_class": "XLMRobertaTokenizer"})"),
              Fails(kUnimplemented, "tokenizer.json or sentencepiece.bpe.model"));
}

TEST(Load, RefusesADamagedSentencePieceModel) {
  const RecordedFolder folder("Deberta");
  const std::string whole = ReadBytes(folder.path() / "spm.model");
  const auto load = [&](std::string_view bytes) {
    folder.Write("spm.model", bytes);
    return Tokenizer::Load(folder.path(), {}).status();
  };
  // Some of these cuts fall between two fields.
  for (size_t size = 0; size < whole.size(); size += size < 100 ? 1 : 97) {
    EXPECT_THAT(load(whole.substr(0, size)), IsInvalid("spm.model", "SentencePiece")) << size;
  }
  EXPECT_THAT(load("version https://git-lfs.github.com/spec/v1\n"), IsInvalid("not a protobuf"));

  // One more piece, trainer_spec or normalizer_spec.
  const auto with = [&](std::string_view hex) {
    std::string field;
    EXPECT_TRUE(absl::HexStringToBytes(hex, &field));
    return load(whole + field);
  };
  EXPECT_THAT(with("0a030a0161"), IsOk());
  EXPECT_THAT(with("0a030a01ff"), IsInvalid("UTF-8"));
  EXPECT_THAT(with("0a080a016115ffffffff"), IsInvalid("score"));
  EXPECT_THAT(with("0affffffffffffffffff01"), IsInvalid("ends inside"));
  EXPECT_THAT(with("1204c002ff7f"), IsInvalid("unk_id"));
  EXPECT_THAT(with("1a061204ffffffff"), IsInvalid("precompiled_charsmap"));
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
  for (const char* name : {"Bert", "RobertaFromMerges", "XlmRoberta", "Deberta"}) {
    const RecordedFolder folder(name);
    const size_t bytes = Must(Tokenizer::Load(folder.path(), {}))->bytes();
    EXPECT_THAT(Tokenizer::Load(folder.path(), {.most_bytes = bytes}),
                Fails(absl::StatusCode::kResourceExhausted, "--max-model-bytes"));
    EXPECT_THAT(Tokenizer::Load(folder.path(), {.most_bytes = 4 * bytes}), IsOk()) << name;
  }
}

TEST(Load, NeedsOnlyTheFilesThatItLists) {
  for (const char* name : {"Bert", "RobertaFromMerges", "AddedTokensInOlderFiles",
                           "DebertaWithOlderFiles", "CamembertFromPieces"}) {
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
