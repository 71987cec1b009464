// What a call may read, return and take.

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <random>
#include <span>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "tests/core/text/recorded.h"

namespace kiln::test {
namespace {

using testing::ElementsAreArray;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kOwnAllocator = false;
#else
constexpr bool kOwnAllocator = true;
#endif

constexpr std::array kKinds = {"Bert", "Roberta", "XlmRoberta", "Deberta", "Qwen", "Clip"};
constexpr std::array kRuns = {" ",  "\n ", "\1", "\u0301", "a",    "ab", "gat", "🏺",
                              "哈", "เผา", "'s", "ﷺ",      "\r\n", "1",  "?",   "<|ENDOFTEXT|>"};
constexpr size_t kHuge = 4 * Tokenizer::kMostTextBytes;

std::string Filled(std::string_view unit, size_t bytes) {
  return Repeated(unit, bytes / unit.size());
}

TEST(Limits, ATextOfAnyLengthIsCutAsAShorterOneIs) {
  for (const char* kind : kKinds) {
    const auto tokenizer = LoadRecorded(kind);
    for (const char* unit :
         {"A kiln fires clay. ", "窑烧陶土的一是不了", "เตาเผา ดินเหนียว", "aGk+9/Qz"}) {
      const std::string huge = Filled(unit, kHuge);
      const std::vector<int32_t> all =
          Must(tokenizer->Encode(Repeated(unit, 200), {}, {.add_special_tokens = false})).ids;
      for (const bool left : {false, true}) {
        const Tokens cut = Must(tokenizer->Encode(
            huge, {}, {.max_tokens = 100, .cut_left = left, .add_special_tokens = false}));
        EXPECT_THAT(cut.ids, ElementsAreArray(&all[left ? all.size() - 100 : 0], 100))
            << kind << unit << left;
        EXPECT_TRUE(cut.cut);
      }
    }
  }
}

// The texts are short enough to be tokenized whole, and the limits make excerpts end all over them.
TEST(Limits, ExcerptsGiveTheTokensOfTheWholeText) {
  std::mt19937 random(0);
  const nlohmann::json& calls = Recorded()["calls"]["many"];
  for (const auto& [name, recorded] : Recorded()["cases"].items()) {
    if (!recorded["digests"].contains("long")) continue;
    const auto tokenizer = LoadRecorded(name);
    for (int trial = 0; trial < 80; ++trial) {
      std::string text;
      while (text.size() < 2500) {
        std::string part = calls[random() % calls.size()]["texts"][0][0][0];
        if (trial % 2 == 1) std::erase_if(part, absl::ascii_isspace);
        // Runs of few tokens make a reader go through many excerpts.
        if (random() % 8 == 0) part = Repeated(kRuns[random() % kRuns.size()], random() % 150);
        text += part;
      }
      const std::vector<int32_t> all =
          Must(tokenizer->Encode(text, {}, {.add_special_tokens = false})).ids;
      for (const bool left : {false, true}) {
        const int64_t count = 1 + random() % std::min<size_t>(all.size(), 300);
        const Tokens cut = Must(tokenizer->Encode(
            text, {}, {.max_tokens = count, .cut_left = left, .add_special_tokens = false}));
        ASSERT_THAT(cut.ids, ElementsAreArray(&all[left ? all.size() - count : 0], count))
            << name << ", trial " << trial << (left ? ", left" : ", right");
      }
    }
  }
}

TEST(Limits, ALongLimitIsFilledFromATextOfAnyLength) {
  const std::string unit = "A kiln fires 1234 bowls; it doesn't crack them!\n\n  窑烧陶土。";
  const std::string huge = Filled(unit, kHuge);
  for (const char* kind : {"ModernBertByModelType", "Qwen"}) {
    const auto tokenizer = LoadRecorded(kind);
    const std::vector<int32_t> all =
        Must(tokenizer->Encode(Repeated(unit, 2000), {}, {.add_special_tokens = false})).ids;
    constexpr int kLimit = 32'768;
    ASSERT_GT(all.size(), kLimit + 100);
    for (const bool left : {false, true}) {
      const Tokens cut = Must(tokenizer->Encode(
          huge, {}, {.max_tokens = kLimit, .cut_left = left, .add_special_tokens = false}));
      EXPECT_TRUE(
          std::ranges::equal(cut.ids, std::span(&all[left ? all.size() - kLimit : 0], kLimit)))
          << kind << left;
    }
  }
}

TEST(Limits, ATextIsCutOnlyIfItHasMoreTokens) {
  const auto tokenizer = LoadRecorded("Bert");
  EXPECT_FALSE(Must(tokenizer->Encode("a a a" + Filled(" ", 200'000), {}, {.max_tokens = 5})).cut);
  EXPECT_TRUE(Must(tokenizer->Encode("a a a a", {}, {.max_tokens = 5})).cut);
  EXPECT_FALSE(Must(tokenizer->Encode("a", "a", {.max_tokens = 5})).cut);
  EXPECT_TRUE(Must(tokenizer->Encode("a", "a a", {.max_tokens = 5})).cut);
}

TEST(Limits, TwoHugeTextsAreCountedOnlyForAnOddToken) {
  const auto tokenizer = LoadRecorded("Bert");
  const std::string huge = Filled("a" + Filled(" ", 99), kHuge);
  EXPECT_EQ(Must(tokenizer->Encode(huge, huge, {.max_tokens = 7})).size(), 7);
  EXPECT_THAT(Must(tokenizer->Encode(huge, Repeated("a ", 50), {.max_tokens = 6})).type_ids,
              ElementsAreArray({0, 0, 0, 0, 1, 1}));
  EXPECT_THAT(tokenizer->Encode(huge, huge, {.max_tokens = 6}), IsInvalid("1048576"));
}

TEST(Limits, ATextThatCannotBeDecidedIsRefused) {
  const Tokenizer::Options cut = {.max_tokens = 16};
  EXPECT_THAT(LoadRecorded("Bert")->Encode(Filled("a", kHuge), {}, cut), IsInvalid("1048576"));
  EXPECT_THAT(LoadRecorded("Bert")->Encode(Filled("\1", 70'000), {}, cut),
              IsInvalid("near byte 0", "65536"));
  // A mask at the end would take all of these spaces.
  EXPECT_THAT(LoadRecorded("Roberta")->Encode(Filled(" ", 70'000), {}, cut), IsInvalid("65536"));
  EXPECT_THAT(LoadRecorded("BpeWithARegex")->Encode(Filled("1 ", 70'000), {}, cut),
              IsInvalid("Split", "65536"));

  const auto rounding = LoadRecorded("UnigramWithLongScores");
  const std::string word = Filled("窑烧陶土", 70'000);
  EXPECT_THAT(rounding->Encode(word, {}, cut), IsOk());
  EXPECT_THAT(rounding->Encode(word, {}, {.max_tokens = 16, .cut_left = true}), IsInvalid("65536"));
}

TEST(Limits, BadArgumentsAreRefused) {
  const auto tokenizer = LoadRecorded("Bert");
  EXPECT_THAT(tokenizer->Encode("ab\xff", {}, {}), IsInvalid("UTF-8", "byte 2"));
  EXPECT_THAT(tokenizer->Encode("a", "\xed\xa0\x80", {}), IsInvalid("UTF-8"));
  EXPECT_THAT(tokenizer->Encode("a", {}, {.max_tokens = 2}), IsInvalid("no room", "2 special"));
  EXPECT_THAT(tokenizer->Encode("a", {}, {.max_tokens = -1}), IsInvalid("no room"));
  EXPECT_EQ(Must(tokenizer->Encode({}, {}, {.max_tokens = INT64_MAX})).size(), 2);
  EXPECT_THAT(tokenizer->EncodeWindows("a a", "a", 5, 0), IsInvalid("no room"));
  EXPECT_THAT(tokenizer->EncodeWindows("a", "a a a", 6, 2), IsInvalid("leaves 2", "overlap of 2"));
  EXPECT_THAT(tokenizer->EncodeWindows("a", "a", 6, -1), IsInvalid("negative"));
  EXPECT_EQ(Must(tokenizer->EncodeWindows("a", "a a", 6, INT64_MAX)).size(), 1);
  EXPECT_EQ(tokenizer->Spelling(-1), "");
  EXPECT_THAT(tokenizer->Join(std::array<std::string, 1>{"\xff"}), IsInvalid("UTF-8"));
}

TEST(Limits, AResultIsBounded) {
  const auto tokenizer = LoadRecorded("Bert");
  const std::string most = Repeated("!", Tokenizer::kMostTokens - 2);
  EXPECT_EQ(Must(tokenizer->Encode(most, {}, {})).size(), Tokenizer::kMostTokens);
  EXPECT_THAT(tokenizer->Encode(most + "!", {}, {}), IsInvalid("more than 262144 tokens"));
  EXPECT_THAT(tokenizer->EncodeWindows("a", Repeated("!", 2000), 304, 299),
              IsInvalid("more than 262144 tokens"));
}

// Ends the process if `work` needs more address space than the scratch memory.
void RunWithinScratch(const std::function<void()>& work) {
  malloc_trim(0);
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t bytes = pages * getpagesize() + Tokenizer::kScratchBytes;
  const rlimit limit = {bytes, bytes};
  if (pages == 0 || setrlimit(RLIMIT_AS, &limit) != 0) _exit(1);
  work();
  _exit(0);
}

TEST(Limits, ACallStaysWithinItsScratchMemory) {
  if (!kOwnAllocator) GTEST_SKIP() << "the sanitizer's allocator takes more";
  // Many tokens are held while the longest excerpt has as many words, or grows as much, as it can.
  const std::string held = Repeated("!\n", Tokenizer::kMostTokens / 2 - 40'000);
  for (const char* kind : kKinds) {
    const auto tokenizer = LoadRecorded(kind);
    for (const char* unit : {"a!", "1", "ﷺ", "각!"}) {
      const std::string text = absl::StrCat(Filled("\1", 33'000), Filled(unit, 50'000));
      const auto work = [&] { tokenizer->Encode(held, text, {.origins = true}).IgnoreError(); };
      EXPECT_EXIT(RunWithinScratch(work), testing::ExitedWithCode(0), "") << kind << unit;
    }
  }
  const auto tokenizer = LoadRecorded("Bert");
  const std::string passage = Repeated("!", Tokenizer::kMostTokens / 4);
  EXPECT_EXIT(RunWithinScratch([&] { Must(tokenizer->EncodeWindows("", passage, 4, 0)); }),
              testing::ExitedWithCode(0), "");
}

size_t AllocatedBytes() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

TEST(Limits, ATokenizerHoldsWhatItSaysAndDoesNotGrow) {
  if (!kOwnAllocator) GTEST_SKIP() << "the sanitizer's allocator is not counted";
  std::string words;
  for (int i = 0; i < 20'000; ++i) absl::StrAppend(&words, " ", i);
  for (const char* kind : kKinds) {
    // The crate compiles its regular expressions once.
    Must(LoadRecorded(kind)->Encode(words, {}, {}));
    const size_t before = AllocatedBytes();
    const auto tokenizer = LoadRecorded(kind);
    Must(tokenizer->Encode(words, {}, {}));
    const double held = AllocatedBytes() - before;
    EXPECT_NEAR(tokenizer->bytes() / held, 1.1, 0.3) << kind;
  }
}

TEST(Limits, ThreadsShareATokenizerAndItStartsNone) {
  const auto tokenizer = LoadRecorded("Roberta");
  const std::string text = Repeated("A kiln fires clay. ", 2000);
  const auto count_threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const auto before = count_threads();
  const Tokens all = Must(tokenizer->Encode(text, {}, {.add_special_tokens = false}));
  EXPECT_LE(count_threads(), before);

  std::vector<std::jthread> threads;
  for (int count = 100; count < 104; ++count) {
    threads.emplace_back([&, count] {
      for (int i = 0; i < 50; ++i) {
        const Tokenizer::Options options = {.max_tokens = count, .add_special_tokens = false};
        EXPECT_THAT(Must(tokenizer->Encode(text, {}, options)).ids,
                    ElementsAreArray(all.ids.data(), count));
      }
    });
  }
}

}  // namespace
}  // namespace kiln::test
