#include "core/record/write.h"

#include <cerrno>
#include <cmath>

#include "absl/strings/ascii.h"
#include "core/record/formats/burn_types.h"
#include "tests/core/record/samples.h"
#include "tests/fuzz/round_trip.h"
#include "tests/support/records.h"

namespace kiln::test {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using enum RecordFormat;

std::string Rewritten(std::string_view name, RecordFormat format,
                      std::optional<Precision> precision = std::nullopt) {
  return Must(SerializeRecord(BurnRecord(name), {.format = format, .precision = precision}));
}

template <typename T>
absl::StatusOr<std::vector<double>> Narrowed(DType dtype, const std::vector<T>& values,
                                             Precision precision) {
  const TensorSpec spec{dtype, {static_cast<int64_t>(values.size())}};
  const absl::StatusOr<std::string> file = SerializeRecord(
      Must(MakeRecord({{"w", Tensor::CopyOf(spec, values.data())}})), {.precision = precision});
  if (!file.ok()) return file.status();
  return Values(Must(ParseRecord(*file)).Find("w")->tensor);
}

TEST(Write, MessagePackAndBurnpackComeBackByteForByte) {
  for (const std::string& name : BurnNames()) {
    if (!name.ends_with(".mpk") && !name.ends_with(".bpk")) continue;
    EXPECT_EQ(Rewritten(name, BurnRecord(name).format()), BurnBytes(name)) << name;
  }
}

TEST(Write, AConversionGivesTheBytesThatBurnWrites) {
  for (const char* version : {"v0.13/", "v0.16/", "v0.21/"}) {
    for (const char* module : {"zoo_", "buffers_"}) {
      const auto name = [&](const char* end) { return absl::StrCat(version, module, end); };
      SCOPED_TRACE(name(""));
      const auto as_mpk = [&](const char* end, std::optional<Precision> precision) {
        return Rewritten(name(end), kNamedMessagePack, precision);
      };
      EXPECT_EQ(as_mpk("full.mpk", Precision::kHalf), BurnBytes(name("half.mpk")));
      EXPECT_EQ(as_mpk("full.mpk", Precision::kDouble), BurnBytes(name("double.mpk")));
      EXPECT_EQ(as_mpk("double.mpk", Precision::kFull), BurnBytes(name("full.mpk")));
      EXPECT_EQ(as_mpk("full.json", {}), BurnBytes(name("full.mpk")));
      EXPECT_EQ(as_mpk("half.json.gz", {}), BurnBytes(name("half.mpk")));

      std::string ours = Rewritten(name("full.mpk"), kJson);
      std::string theirs = BurnBytes(name("full.json"));
      std::erase_if(ours, absl::ascii_isspace);
      std::erase_if(theirs, absl::ascii_isspace);
      EXPECT_EQ(ours, theirs);
    }
  }
  EXPECT_EQ(Rewritten("v0.22/zoo_full.bpk", kBurnpack, Precision::kHalf),
            BurnBytes("v0.22/zoo_half.bpk"));
}

TEST(Write, EveryRecordSurvivesEveryWriter) {
  for (const std::string& name : BurnNames()) {
    EXPECT_THAT(CheckContent(BurnBytes(name), {}), IsOk()) << name;
  }
}

TEST(Write, BurnpackKeepsIdsAndRemembersTheVersion) {
  const Record source = BurnRecord("v0.16/buffers_full.mpk");
  const Record result = Must(ParseRecord(Rewritten("v0.16/buffers_full.mpk", kBurnpack)));
  EXPECT_EQ(Paths(result), Paths(source));
  EXPECT_EQ(result.Find("counts")->id, source.Find("counts")->id);
  EXPECT_EQ(result.Find("mask")->alias, DTypeAlias::kBoolNative);
  EXPECT_EQ(result.burn_version(), "0.16.1");
}

TEST(Write, AnOldOptimizerRecordTakesTheLayoutOfBurnpack) {
  for (const std::string version : {"v0.13", "v0.21"}) {
    const Record model = Must(ParseRecord(Rewritten(version + "/adagrad_model.mpk", kBurnpack)));
    const Record state = Must(ParseRecord(Rewritten(version + "/adagrad.mpk", kBurnpack)));
    const std::string& id = model.Find("weight")->id;
    const std::string number = absl::StrCat(IdNumber(id));
    ASSERT_NE(state.Find(number + ".lr_decay.sum"), nullptr);
    EXPECT_EQ(state.Find(number + ".lr_decay.sum")->id, id);
    EXPECT_EQ(*state.root().Find(number)->Find("__rank")->As<uint64_t>(), 2);
    EXPECT_EQ(*state.root().Find(number)->Find("lr_decay")->Find("time")->As<uint64_t>(), 2);
  }
}

TEST(Write, SafetensorsAlignsEveryTensorAndKeepsScalarsAsText) {
  const Record record = Must(ParseRecord(Must(SerializeRecord(
      Must(ParseRecord(JsonRecord(R"({"a":{"bytes":[1],"shape":[1],"dtype":"U8"},"steps":7,)"
                                  R"("b":{"bytes":[0,0,0,0],"shape":[],"dtype":"F32"}})"))),
      {}))));
  EXPECT_THAT(Paths(record), ElementsAre("b", "a"));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(record.Find("b")->tensor.buffer().get()) % 8, 0);
  EXPECT_EQ(*record.FindMetadata("steps"), "7");
}

TEST(Write, RoundsOnceToNearestEven) {
  EXPECT_THAT(
      Must(Narrowed<double>(DType::kFp64,
                            {2049, 2051, 2049 + 0x1p-30, 0x1p-25, 0x1.8p-24, 65519.9, -INFINITY},
                            Precision::kHalf)),
      ElementsAre(2048, 2052, 2050, 0, 0x1p-23, 65504, -INFINITY));
  EXPECT_THAT(Must(Narrowed<int64_t>(DType::kInt64, {-32768, 32767}, Precision::kHalf)),
              ElementsAre(-32768, 32767));
}

TEST(Write, AValueThatWouldOverflowIsAnError) {
  const auto says = [](auto... parts) {
    return Fails(StatusCode::kOutOfRange, "tensor \"w\"", parts...);
  };
  EXPECT_THAT(Narrowed<float>(DType::kFp32, {1, -65520}, Precision::kHalf),
              says("element 1", "-65520", "FP16"));
  EXPECT_THAT(Narrowed<double>(DType::kFp64, {1e39}, Precision::kFull), says("FP32"));
  EXPECT_THAT(Narrowed<int32_t>(DType::kInt32, {32768}, Precision::kHalf), says("INT16"));
  const Record infinite =
      Must(ParseRecord(JsonParameter(R"("value":[31744],"shape":[1])", "half::binary16::f16")));
  EXPECT_THAT(SerializeRecord(infinite, {.format = kJson, .precision = Precision::kFull}),
              says("JSON has no number"));
}

TEST(Write, SaysWhatTheSourceLacksAndWritesNothing) {
  const TemporaryFolder folder;
  for (const auto& [source, target, lack] :
       {std::tuple("v0.22/zoo.bpk", "out.mpk", "constants"),
        std::tuple("v0.22/zoo_full.safetensors", "out.json", "constants"),
        std::tuple("v0.21/zoo_full.bin", "out.mpk.gz", "no names"),
        std::tuple("v0.21/zoo_full.bin", "out.bpk", "no names")}) {
    EXPECT_THAT(
        WriteRecord(BurnRecord(source), folder.path() / target, Must(WriteOptionsFor(target))),
        Fails(StatusCode::kFailedPrecondition, target, lack));
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(Write, TheExtensionChoosesTheFormat) {
  const TemporaryFolder folder;
  for (const auto& [name, format] :
       {std::pair("é 1.mpk", kNamedMessagePack), std::pair("a.mpk.gz", kNamedMessagePack),
        std::pair("a.JSON", kJson), std::pair("a.json.gz", kJson), std::pair("a.bpk", kBurnpack),
        std::pair("a.safetensors", kSafetensors)}) {
    const std::filesystem::path file = folder.path() / name;
    ASSERT_THAT(WriteRecord(BurnRecord("v0.21/zoo_full.mpk"), file, Must(WriteOptionsFor(file))),
                IsOk());
    const RecordEncoding encoding = Must(ReadRecord(file)).encoding();
    EXPECT_EQ(encoding.format, format);
    EXPECT_EQ(encoding.gzipped, file.extension() == ".gz");
  }
  EXPECT_THAT(WriteOptionsFor("a.bin"), IsInvalid("a.bin", ".safetensors"));
}

TEST(Write, ReplacesAFileOnlyByForceAndKeepsItPrivate) {
  const TemporaryFolder folder;
  const auto file = folder.Write("out", "old");
  const auto owner_only = std::filesystem::perms::owner_read | std::filesystem::perms::owner_write;
  std::filesystem::permissions(file, owner_only);
  const Record record = BurnRecord("v0.22/zoo.bpk");
  EXPECT_THAT(WriteRecord(record, file, {}), Fails(StatusCode::kAlreadyExists, "out", "--force"));
  EXPECT_EQ(ReadBytes(file), "old");
  EXPECT_THAT(WriteRecord(record, file, {.force = true}), IsOk());
  EXPECT_THAT(ReadRecord(file), IsOk());
  EXPECT_EQ(std::filesystem::status(file).permissions(), owner_only);
  EXPECT_THAT(WriteRecord(record, folder.path(), {.force = true}), IsInvalid("folder"));
  EXPECT_THAT(WriteRecord(record, folder.path() / "no/out", {}), Fails(StatusCode::kNotFound));
}

TEST(Write, DoesNotReplaceAFileThatAppearsMeanwhile) {
  const TemporaryFolder folder;
  const auto racing = [&](ByteSink sink) {
    folder.Write("out", "theirs");
    return sink("ours");
  };
  EXPECT_THAT(WriteAtomically(folder.path() / "out", false, racing),
              Fails(StatusCode::kAlreadyExists));
  EXPECT_EQ(ReadBytes(folder.path() / "out"), "theirs");
}

// Writes a little at a time, and fails one call.
class FailingDisk : public Disk {
 public:
  explicit FailingDisk(int good_calls) : good_calls_(good_calls) {}

  ssize_t Write(int descriptor, std::string_view bytes) override {
    return Fails() ? -1 : Disk::Write(descriptor, bytes.substr(0, 100));
  }
  int Sync(int /*descriptor*/) override { return Fails() ? -1 : 0; }
  int Rename(const std::filesystem::path& from, const std::filesystem::path& to,
             bool replace) override {
    return Fails() ? -1 : Disk::Rename(from, to, replace);
  }

 private:
  bool Fails() {
    errno = ENOSPC;
    return good_calls_-- == 0;
  }

  int good_calls_;
};

TEST(Write, AFailureAtAnyStepLeavesTheOldFileAndNothingElse) {
  const Record record = BurnRecord("v0.21/buffers_full.mpk");
  for (const char* name : {"a.mpk", "a.json", "a.json.gz", "a.bpk", "a.safetensors"}) {
    const TemporaryFolder folder;
    const auto file = folder.Write(name, "old");
    WriteOptions options = Must(WriteOptionsFor(name));
    options.force = true;
    int good_calls = 0;
    for (;; ++good_calls) {
      FailingDisk disk(good_calls);
      const absl::Status status = WriteRecord(record, file, options, disk);
      EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
      if (status.ok()) break;
      ASSERT_THAT(status, Fails(StatusCode::kResourceExhausted, name, "No space left"));
      EXPECT_EQ(ReadBytes(file), "old");
    }
    EXPECT_GT(good_calls, 3);
    EXPECT_EQ(ReadBytes(file), Must(SerializeRecord(record, options)));
  }
}

}  // namespace
}  // namespace kiln::test
