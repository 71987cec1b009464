#include "tests/core/record/samples.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;

std::string Counted(std::string_view bytes) {
  return static_cast<char>(bytes.size()) + std::string(bytes);
}

std::string Bincode(std::string_view item, std::string_view version = "0.21.0",
                    std::string_view float_type = "f32") {
  return absl::StrCat(Counted(float_type), Counted("i32"), Counted("BinFileRecorder"),
                      Counted(version), Counted("Settings"), item);
}

const std::string kId = Counted("trsc3m1vrr008");
// [1.5, -2] as bytes, then the shape [2] and F32.
const std::string kTensor = Counted(BytesOf<float>({1.5, -2})) + "\x01\x02\x01";
const std::string kParameter = kId + kTensor;

TEST(Bincode, TensorsAreNumberedInOrder) {
  const Record record = Must(ParseRecord(Bincode(kParameter + "\x01" + kParameter + "\0\0"s)));
  EXPECT_TRUE(record.positional());
  EXPECT_THAT(Paths(record), ElementsAre("0", "1"));
  EXPECT_THAT(Values(record.Find("1")->tensor), ElementsAre(1.5, -2));
}

TEST(Bincode, NoLengthOfAVecPassesForAnIdOrATensor) {
  for (int length = 1; length <= 250; ++length) {
    const std::string vec = static_cast<char>(length) + Repeat(kParameter + '\0', length);
    const std::string constants = static_cast<char>(length) + std::string(length, '\0');
    const std::string file =
        Bincode(absl::StrCat("\x01", vec, constants, "\x01\x01\x01", kParameter));
    EXPECT_EQ(Must(ParseRecord(file)).tensors().size(), length + 1);
  }
}

TEST(Bincode, AnIdWithinATensorsDataIsData) {
  const std::string data = kParameter + "\0\0"s;
  ASSERT_EQ(data.size(), 7 * sizeof(float));
  const Record record = Must(ParseRecord(Bincode(kId + Counted(data) + "\x01\x07\x01")));
  EXPECT_THAT(Paths(record), ElementsAre("0"));
}

TEST(Bincode, AnIdMayBeChosenOrAbsent) {
  const Record record = Must(ParseRecord(Bincode(Counted("w") + kTensor + kTensor, "0.14.0")));
  ASSERT_THAT(Paths(record), ElementsAre("0", "1"));
  EXPECT_EQ(record.Find("0")->id, "w");
  EXPECT_THAT(Values(record.Find("1")->tensor), ElementsAre(1.5, -2));
}

TEST(Bincode, TheStructureDecidesTheEncodingWhereTheVersionCannot) {
  const std::string zeros = "\x08" + std::string(8 * sizeof(float), '\0') + "\x01\x08";
  EXPECT_EQ(Must(ParseRecord(Bincode(kId + zeros, "0.15.0"))).Find("0")->tensor.spec(),
            (TensorSpec{DType::kFp32, {8}}));
  // F16 was variant 2 until Flex32 came before it, some time after the main branch became 0.17.
  for (const char variant : {'\x02', '\x03'}) {
    const std::string half = kId + Counted("\x00\x3c"s) + "\x01\x01" + variant;
    const Record record = Must(ParseRecord(Bincode(half, "0.17.0", "half::binary16::f16")));
    EXPECT_THAT(Values(record.Find("0")->tensor), ElementsAre(1));
  }
}

TEST(Bincode, ReadsTheStateOfAdamAndOfSgd) {
  const std::string start = "\x01" + kId + "\x00\x01"s;
  const std::string steps = "\xfb\xe8\x03";
  const Record adam = Must(ParseRecord(Bincode(start + steps + kTensor + kTensor + '\0')));
  EXPECT_THAT(Paths(adam), ElementsAre("0", "1"));
  EXPECT_EQ(*adam.root().Find("trsc3m1vrr008")->Find("0")->As<uint64_t>(), 1000);
  EXPECT_EQ(Must(ParseRecord(Bincode(start + "\x01" + kTensor))).tensors().size(), 1);
  EXPECT_THAT(ParseRecord(Bincode("\x02" + start.substr(1) + steps + kTensor)),
              IsInvalid("after 1 parameters of its 2"));
}

TEST(Bincode, AStateIsNotTakenForAnEmptyTensorNorTheReverse) {
  const std::string start = kId + "\x00\x01"s;
  for (const char* version : {"0.14.0", "0.16.0", "0.18.0", "0.21.0"}) {
    SCOPED_TRACE(version);
    const auto count = [&](const std::string& item) {
      return Must(ParseRecord(Bincode(item, version))).tensors().size();
    };
    for (char length = 1; length < 5; ++length) {
      const std::string sum = Counted(Repeat("abcd", length)) + '\x01' + length + '\x01';
      EXPECT_EQ(count(absl::StrCat("\x01", start, "\x02", sum)), 1);
    }
    // SGD without momentum.
    EXPECT_EQ(count(absl::StrCat("\x02", start, "\0"s, Counted("03dr8jrh4k8ii"), "\0\x01\0"s)), 0);
    EXPECT_EQ(count(absl::StrCat("\x02", start, "\0\x01"s, kParameter)), 2);
  }
}

TEST(Bincode, BoolGainedItsStoreBetweenPrereleases) {
  const std::string mask = kId + Counted("\x01") + "\x01\x01\x0d";
  for (const std::string& file : {Bincode(mask + kParameter, "0.21.0-pre.1"),
                                  Bincode(absl::StrCat(mask, "\0"s, kParameter))}) {
    const Record record = Must(ParseRecord(file));
    ASSERT_THAT(Paths(record), ElementsAre("0", "1"));
    EXPECT_EQ(record.Find("0")->tensor.dtype(), DType::kBool);
  }
}

TEST(Bincode, RefusesWhatItCannotAccountFor) {
  const std::pair<std::string, std::string_view> cases[] = {
      {kParameter + kId + Counted("1234") + "\x01\x02\x01", "a shape and a type that agree"},
      {kParameter + kId.substr(0, 1), "in the middle of a module"},
      {kParameter + "\x01", "in the middle of a module"},
      {kParameter + "\x28" + kParameter + kParameter, "in the middle of a module"},
      {kParameter + "\xff\x00"s, "found neither"},
      {kParameter + "some text" + std::string(2000, '\0'), "found neither"},
      {"\0\0\0"s, "without a tensor"},
  };
  for (const auto& [item, cause] : cases) {
    EXPECT_THAT(ParseRecord(Bincode(item)), IsInvalid("tensor \"", "at byte", cause));
  }
  EXPECT_THAT(ParseRecord(Bincode(kId + Counted("12345678") + "\x01\x04\x0e")),
              Fails(absl::StatusCode::kUnimplemented, "quantized"));
}

TEST(Bincode, DamageToOneByteNeverDropsOrAddsATensor) {
  for (const char* name : {"v0.13/zoo_half.bin", "v0.13/zoo_full.bin", "v0.21/zoo_full.bin"}) {
    const std::string file = BurnBytes(name);
    const size_t count = Must(ParseRecord(file)).tensors().size();
    for (size_t at = 0; at < file.size(); ++at) {
      for (const char flip : {'\x01', '\x80'}) {
        std::string damaged = file;
        damaged[at] ^= flip;
        const absl::StatusOr<Record> record = ParseRecord(damaged);
        EXPECT_TRUE(!record.ok() || record->tensors().size() == count) << name << " at " << at;
      }
    }
  }
}

// Nothing marks a module's end, so only a cut between two of its fields can go unnoticed.
TEST(Bincode, ACutWithinAParameterIsRefused) {
  const std::string whole = Bincode(kParameter + kParameter);
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_EQ(ParseRecord(whole.substr(0, size)).ok(), size == whole.size() - kParameter.size())
        << size;
  }
}

}  // namespace
}  // namespace kiln::test
