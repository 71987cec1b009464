// Compares tokenizers with what transformers made of the same folders and texts.

#include "absl/strings/str_cat.h"
#include "tests/core/text/recorded.h"

namespace kiln::test {
namespace {

using nlohmann::json;

uint32_t Checksum(std::string_view text) {
  return crc32(0, reinterpret_cast<const Bytef*>(text.data()), text.size());
}

uint32_t DigestOf(const std::vector<Tokens>& windows) {
  std::string text;
  for (const Tokens& tokens : windows) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      const Tokens::Origin& origin = tokens.origins.at(i);
      absl::StrAppend(&text, tokens.ids[i], " ", int{tokens.type_ids.at(i)}, " ", origin.text, " ",
                      origin.word, " ", origin.start, " ", origin.end, " ");
    }
    text += '\n';
  }
  return Checksum(text);
}

absl::StatusOr<std::vector<Tokens>> Ask(const Tokenizer& tokenizer, const json& call) {
  std::vector<std::string> texts;
  for (const json& parts : call.at("texts")) {
    std::string& text = texts.emplace_back();
    for (const json& part : parts) text += Repeated(part[0].get<std::string>(), part[1]);
  }
  if (call.contains("overlap")) {
    return tokenizer.EncodeWindows(texts[0], texts[1], call["max_tokens"], call["overlap"]);
  }
  std::optional<std::string_view> pair;
  if (texts.size() > 1) pair = texts[1];
  Tokenizer::Options options = {.cut_left = call.value("cut_left", false),
                                .add_special_tokens = call.value("add_special_tokens", true),
                                .origins = true};
  if (call.contains("max_tokens")) options.max_tokens = call["max_tokens"].get<int64_t>();
  const absl::StatusOr<Tokens> tokens = tokenizer.Encode(texts[0], pair, options);
  if (!tokens.ok()) return tokens.status();
  // Without origins, a text is read in other excerpts.
  if (options.max_tokens) {
    options.origins = false;
    const Tokens plain = Must(tokenizer.Encode(texts[0], pair, options));
    EXPECT_EQ(plain.ids, tokens->ids);
    EXPECT_EQ(plain.type_ids, tokens->type_ids);
    EXPECT_EQ(plain.cut, tokens->cut);
  }
  return std::vector{*tokens};
}

json IdOrNull(std::optional<int32_t> id) { return id ? json(*id) : json(); }

json FactsOf(const Tokenizer& tokenizer) {
  std::vector<int32_t> special_ids;
  for (int32_t id = 0; id < 2000; ++id) {
    if (tokenizer.IsSpecial(id)) special_ids.push_back(id);
  }
  std::vector<std::string> spellings;
  for (const json& call : Recorded()["calls"]["few"]) {
    const std::vector<Tokens> windows = Must(Ask(tokenizer, call));
    for (const int32_t id : windows[0].ids) spellings.push_back(tokenizer.Spelling(id));
  }
  return {{"pad_id", IdOrNull(tokenizer.pad_id())},
          {"unknown_id", IdOrNull(tokenizer.unknown_id())},
          {"cls_id", IdOrNull(tokenizer.cls_id())},
          {"special_ids", special_ids},
          {"marks_subwords", tokenizer.marks_subwords()},
          {"joined", Checksum(Must(tokenizer.Join(spellings)))}};
}

// Returns how many calls it compared.
size_t CompareCalls(const std::string& list) {
  size_t count = 0;
  const json& calls = Recorded()["calls"][list];
  for (const auto& [name, recorded] : Recorded()["cases"].items()) {
    if (!recorded["digests"].contains(list)) continue;
    const auto tokenizer = LoadRecorded(name);
    for (size_t i = 0; i < calls.size(); ++i, ++count) {
      SCOPED_TRACE(absl::StrCat(name, ", call ", i));
      const absl::StatusOr<std::vector<Tokens>> windows = Ask(*tokenizer, calls[i]);
      EXPECT_THAT(windows, IsOk());
      if (!windows.ok()) continue;
      EXPECT_EQ(DigestOf(*windows), recorded["digests"][list][i].get<uint32_t>())
          << calls[i].dump(-1, ' ', /*ensure_ascii=*/true).substr(0, 300);
    }
  }
  return count;
}

TEST(LikeTransformers, InEachClassAndSetting) { EXPECT_GT(CompareCalls("few"), 5000); }

TEST(LikeTransformers, OnThousandsOfRandomTexts) { EXPECT_GT(CompareCalls("many"), 5000); }

TEST(LikeTransformers, OnLongTexts) { EXPECT_GT(CompareCalls("long"), 500); }

TEST(LikeTransformers, InSpecialTokensAndSpellings) {
  for (const auto& [name, recorded] : Recorded()["cases"].items()) {
    EXPECT_EQ(FactsOf(*LoadRecorded(name)).dump(), recorded["facts"].dump()) << name;
  }
}

}  // namespace
}  // namespace kiln::test
