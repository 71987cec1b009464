#include <sys/stat.h>

#include "absl/strings/match.h"
#include "tests/core/record/samples.h"

namespace kiln::test {
namespace {

using absl::StatusCode;

struct Case {
  std::string content;
  std::vector<std::string> says;
};

void ExpectRefusals(StatusCode code, const std::vector<Case>& cases) {
  for (const auto& [content, says] : cases) {
    EXPECT_THAT(ParseRecord(content), StatusMatcher(code, says));
  }
}

std::string Entry(std::string_view name, int elements, std::string_view offsets) {
  return absl::StrCat("\"", name, R"(":{"dtype":"U8","shape":[)", elements, R"(],"data_offsets":[)",
                      offsets, "]}");
}

std::string Burnpack(std::string_view header) {
  return absl::StrCat("NRUB\x01\x00"s, BytesOf<uint32_t>({static_cast<uint32_t>(header.size())}),
                      header);
}

TEST(Refusal, SaysWhatAForeignFileIsAndWhatToDo) {
  ExpectRefusals(
      StatusCode::kInvalidArgument,
      {{"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a", {"Git LFS", "lfs pull"}},
       {"PK\x03\x04..........................archive/data.pkl", {"PyTorch", "safetensors"}},
       {"\x80\x02\x8a\x0al\xfc\x9c", {"PyTorch pickle", "safetensors"}},
       {"\x0a\x2f\x0a\x01x\x12\x0bPlaceholder", {"TensorFlow graph", "safetensors"}},
       {"\x08\x01\x12\xc5\x02\x0a\x89\x01", {"TensorFlow graph"}},
       {"\x08\x07\x12\x07pytorch\x1a\x05", {"ONNX", "import it"}},
       {Zipped(R"({"StateNamed":{"values":{}}})"), {"Burn 0.7 or earlier", "save it again"}},
       {"\xff\xfe{\0"s, {"UTF-16"}},
       {Zipped(Zipped("x")), {"gzip within a gzip"}},
       {R"({"num_epochs":10,"seed":1})", {"not a Burn record", "num_epochs"}},
       {R"({"conv":{"stride":2}})", {"not a Burn record", "conv"}},
       {"<!DOCTYPE html><html><head><title>", {"not a record", "<!DOCTYPE"}},
       {"", {"empty"}}});
}

TEST(Refusal, NamesATypeThatKilnLacks) {
  ExpectRefusals(
      StatusCode::kUnimplemented,
      {{JsonParameter(R"("bytes":[1,2],"shape":[2],"dtype":{"QFloat":{"level":"Tensor"}})"),
        {"tensor \"w\"", "quantized", "dequantize"}},
       {Safetensors(R"({"w":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]}})", "x"),
        {"tensor \"w\"", "F8_E4M3"}},
       {"NRUB\x02\0\0\0\0\0"s, {"burnpack version 2"}}});
}

TEST(Refusal, NamesTheTensorAndTheCause) {
  const auto bytes = [](std::string_view list, std::string_view shape) {
    return JsonParameter(
        absl::StrCat(R"("bytes":[)", list, R"(],"shape":[)", shape, R"(],"dtype":"F16")"));
  };
  const auto header = [](const auto&... entries) { return absl::StrCat("{", entries..., "}"); };
  const std::string w = "tensor \"w\"";
  ExpectRefusals(
      StatusCode::kInvalidArgument,
      {{bytes("1,2,3", "2"), {w, "FP16 [2]", "4 bytes", "has 3"}},
       {bytes("1,256", "1"), {w, "0 to 255"}},
       {bytes("1,2", "-1"), {w, "negative"}},
       {bytes("", "4294967296,4294967296,0"), {w, "overflow"}},
       {bytes("1,2,", "1"), {w, "invalid JSON"}},
       {bytes("1,02,3,4", "2"), {w, "invalid JSON"}},
       {bytes("1,2 3,4", "2"), {w, "invalid JSON"}},
       {JsonParameter(R"("bytes":[1],"shape":[1],"dtype":"F8")"), {w, "\"F8\""}},
       {JsonParameter(R"("value":[1.0,null],"shape":[2])"), {w, "NaN"}},
       {JsonParameter(R"("value":[1.0],"shape":[2])"), {w, "takes 2 values", "has 1"}},
       {JsonRecord(R"({"a":null,"a":null})"), {"\"a\"", "duplicate"}},
       {JsonRecord(R"({"a.b":{"value":[1],"shape":[1]},"a":{"b":{"value":[1],"shape":[1]}}})"),
        {"tensor \"a.b\"", "duplicate"}},
       {JsonRecord(R"({"value":[1],"shape":[1],"b":{"value":[1],"shape":[1]}})"),
        {"among the fields of another"}},
       {BurnBytes("v0.21/buffers_full.mpk") + "xy", {"2 bytes follow"}},
       {BurnBytes("v0.22/buffers.bpk") + "xy", {"2 bytes follow"}},
       {Safetensors(header(Entry("w", 4, "0,4")), "123"), {w, "past the end"}},
       {Safetensors(header(Entry("w", 4, "4,0")), "1234"), {w, "a start and an end"}},
       {Safetensors(header(Entry("w", 3, "0,4")), "1234"), {w, "3 bytes", "has 4"}},
       {Safetensors(header(Entry("w", 2, "2,4")), "1234"), {"2 bytes", "no tensor"}},
       {Safetensors(header(Entry("v", 3, "0,3"), ",", Entry("w", 2, "2,4")), "1234"),
        {w, "overlaps", "\"v\""}},
       {Safetensors(header(Entry("w", 2, "0,2"), ",", Entry("w", 2, "2,4")), "1234"),
        {"\"w\"", "duplicate"}},
       {BytesOf<uint64_t>({1 << 30}) + "{}", {"header of 1073741824 bytes", "past the end"}},
       {BytesOf<uint64_t>({~0ULL}) + R"({"w")", {"past the end"}},
       {Burnpack("\xa1\x67tensors\xbb\xff\xff\xff\xff\xff\xff\xff\xff"), {"truncated"}},
       {"\x81\xa4item\xdd\xff\xff\xff\xff", {"4294967295 items", "past the end"}},
       {"\x81\xa4item\xc6\xff\xff\xff\xff", {"truncated"}}});
}

TEST(Refusal, AFileCutAtAnyByteIsNamed) {
  const TemporaryFolder folder;
  for (const char* name :
       {"v0.13/buffers_half.mpk", "v0.21/buffers_full.mpk", "v0.21/buffers_full.json",
        "v0.21/buffers_full.json.gz", "v0.21/buffers_half.bin.gz", "v0.16/buffers_full.bin",
        "v0.21/adagrad.bin", "v0.21/buffers_full.bpk", "v0.22/buffers.bpk",
        "v0.22/buffers_full.safetensors"}) {
    const std::string whole = BurnBytes(name);
    int accepted = 0;
    for (size_t size = 1; size < whole.size(); ++size) {
      const absl::StatusOr<Record> record = ParseRecord(std::string_view(whole).substr(0, size));
      accepted += record.ok() ? 1 : 0;
      if (!record.ok()) {
        EXPECT_THAT(record, IsInvalid("truncated")) << name << " at " << size;
      }
    }
    // Bincode's first one or two parameters are a record in their own right.
    EXPECT_EQ(accepted, absl::EndsWith(name, "full.bin") ? 2 : 0) << name;
    EXPECT_THAT(ReadRecord(folder.Write("cut", whole.substr(0, whole.size() - 1))),
                IsInvalid((folder.path() / "cut").string()));
  }
}

TEST(Refusal, EveryFormatKeepsToTheLimits) {
  for (const std::string& name : BurnNames("zoo_full")) {
    const auto refusal = [&](const RecordLimits& limits) {
      return ReadRecord(BurnFile(name), limits).status();
    };
    const auto says = [](auto text) { return Fails(StatusCode::kResourceExhausted, text); };
    EXPECT_THAT(refusal({.tensors = 5}), says("--max-record-tensors is 5")) << name;
    EXPECT_THAT(refusal({.bytes = 1000}), says("--max-model-bytes is 1000")) << name;
    EXPECT_THAT(refusal({.rank = 2}), says("--max-rank is 2")) << name;
    EXPECT_THAT(refusal({.tensors = BurnRecord(name).tensors().size(), .rank = 3}), IsOk()) << name;
  }
}

TEST(Refusal, EndlessNestingOrFieldsMeetALimit) {
  const std::vector<std::string> nesting = {"--max-record-nesting is 64"};
  ExpectRefusals(StatusCode::kResourceExhausted,
                 {{JsonRecord(std::string(1 << 20, '[')), nesting},
                  {"\x81\xa4item" + std::string(1 << 20, '\x91'), nesting},
                  {Burnpack(std::string(1 << 20, '\x81')), nesting},
                  {Safetensors("{\"w\":" + std::string(1 << 20, '['), ""), nesting},
                  {Safetensors("{" + Entry(Repeat("a.", 100), 0, "0,0") + "}", ""), nesting}});
  EXPECT_THAT(ParseRecord("\x81\xa4item\xdd\x00\x10\x00\x00"s + std::string(1 << 20, '\xc0'),
                          {.tensors = 10}),
              Fails(StatusCode::kResourceExhausted, "--max-record-tensors is 10"));
}

TEST(Refusal, NumbersThatOutgrowTheirFileAreStoppedBeforeTheListEnds) {
  for (const std::string& unended :
       {R"({"item":{"value":[0.5)" + Repeat(",0", 20'000),
        "\x81\xa4item\x81\xa5value\xdc\x4e\x22\xff" + std::string(20'000, '\0')}) {
    EXPECT_THAT(ParseRecord(unended, {.bytes = 50'000}),
                Fails(StatusCode::kResourceExhausted, "--max-model-bytes is 50000"));
  }
}

TEST(Refusal, AGzipThatExpandsWithoutEndIsStopped) {
  const std::string bomb = Repeat(Zipped(std::string(1 << 20, '\0')), 4096);
  EXPECT_THAT(ParseRecord(bomb), Fails(StatusCode::kResourceExhausted, "gzip expand"));
  EXPECT_THAT(ParseRecord(bomb, {.bytes = 8 << 20}),
              Fails(StatusCode::kResourceExhausted, "--max-model-bytes"));
}

TEST(Refusal, AGzipsChecksumCounts) {
  std::string file = BurnBytes("v0.21/buffers_full.json.gz");
  file[file.size() - 5] ^= 1;
  EXPECT_THAT(ParseRecord(file), IsInvalid("gzip is damaged"));
}

TEST(Refusal, OnlyARegularFileIsOpened) {
  const TemporaryFolder folder;
  ASSERT_EQ(mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(ReadRecord(folder.path() / "pipe"), IsInvalid("pipe or device"));
  EXPECT_THAT(ReadRecord(folder.path()), IsInvalid("folder"));
  EXPECT_THAT(ReadRecord(folder.path() / "lost.mpk"), Fails(StatusCode::kNotFound, "lost.mpk"));
}

}  // namespace
}  // namespace kiln::test
