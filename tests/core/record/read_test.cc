#include "core/record/read.h"

#include <openssl/sha.h>

#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "core/record/formats/burn_types.h"
#include "tests/core/record/samples.h"
#include "tests/fuzz/round_trip.h"
#include "tests/support/records.h"

namespace kiln::test {
namespace {

using absl::StrContains;
using testing::ElementsAre;

DType FloatTypeOf(std::string_view name) {
  if (StrContains(name, "_half")) return DType::kFp16;
  if (StrContains(name, "_bf16")) return DType::kBf16;
  return StrContains(name, "_double") ? DType::kFp64 : DType::kFp32;
}

TEST(Read, EveryVersionRecorderAndPrecisionGivesTheSameWeights) {
  const Record reference = BurnRecord("v0.22/zoo.bpk");
  ASSERT_GT(reference.tensors().size(), 20);
  for (const std::string& name : BurnNames("zoo")) {
    SCOPED_TRACE(name);
    const Record record = BurnRecord(name);
    ASSERT_EQ(record.tensors().size(), reference.tensors().size());
    for (size_t i = 0; i < record.tensors().size(); ++i) {
      const RecordTensor& entry = record.tensors()[i];
      // Burn 0.13 builds its InstanceNorm from a GroupNorm.
      const RecordTensor* expected =
          record.positional()
              ? &reference.tensors()[i]
              : reference.Find(absl::StrReplaceAll(entry.path, {{".group_norm.", "."}}));
      ASSERT_NE(expected, nullptr) << entry.path;
      const DType dtype = StrContains(name, "_mixed") ? entry.tensor.dtype() : FloatTypeOf(name);
      EXPECT_EQ(entry.tensor.spec(), (TensorSpec{dtype, expected->tensor.shape()})) << entry.path;
      EXPECT_EQ(Values(entry.tensor), Values(Convert(expected->tensor, dtype))) << entry.path;
      EXPECT_EQ(entry.id.empty(), record.format() == RecordFormat::kSafetensors);
    }
  }
}

TEST(Read, IntegerAndBoolParametersKeepTheirKind) {
  for (const std::string& name : BurnNames("buffers")) {
    SCOPED_TRACE(name);
    const Record record = BurnRecord(name);
    const auto field = [&](std::string_view path, size_t position) {
      return record.positional() ? record.tensors()[position].tensor : record.Find(path)->tensor;
    };
    ASSERT_EQ(record.tensors().size(), 3);
    EXPECT_THAT(Values(field("scale", 0)), ElementsAre(1.5, -0.25));
    EXPECT_THAT(Values(field("counts", 1)), ElementsAre(-3, 0, 7, 300));
    EXPECT_THAT(field("counts", 1).shape(), ElementsAre(2, 2));
    EXPECT_FALSE(IsFloat(field("counts", 1).dtype()));
    EXPECT_THAT(Values(field("mask", 2)), ElementsAre(1, 0, 1));
    EXPECT_EQ(field("mask", 2).dtype(), DType::kBool);
  }
}

TEST(Read, OtherPeoplesRecordsHoldWhatTheyShould) {
  if (!ExternalData().has_value()) GTEST_SKIP() << "KILN_EXTERNAL_DATA is not set";
  const std::filesystem::path folder = *ExternalData() / "burn";
  const auto files = nlohmann::json::parse(ReadBytes(folder / "expected.json"));
  for (const auto& [name, tensors] : files.items()) {
    SCOPED_TRACE(name);
    const Record record = Must(ReadRecord(folder / name));
    ASSERT_EQ(record.tensors().size(), tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      const RecordTensor& entry = record.tensors()[i];
      const Tensor floats = Convert(entry.tensor, DType::kFp32);
      std::string hash(SHA256_DIGEST_LENGTH, '\0');
      SHA256(reinterpret_cast<const uint8_t*>(floats.bytes().data()), floats.bytes().size(),
             reinterpret_cast<uint8_t*>(hash.data()));
      EXPECT_EQ(entry.path, tensors[i]["path"].get<std::string>());
      EXPECT_THAT(floats.shape(),
                  testing::ElementsAreArray(tensors[i]["shape"].get<std::vector<int64_t>>()));
      EXPECT_EQ(absl::BytesToHexString(hash.substr(0, 8)), tensors[i]["sha256"].get<std::string>());
    }
    if (!record.positional()) {
      EXPECT_TRUE(Must(SerializeRecord(record, {record.format()})) == ReadBytes(folder / name));
    }
  }
  EXPECT_THAT(ReadRecord(folder / "v0.6_mnist_state.json.gz"), IsInvalid("Burn 0.7 or earlier"));
}

TEST(Read, TheTreeKeepsConstantsVariantsAndOrder) {
  const Record record = BurnRecord("v0.21/zoo_half.mpk");
  EXPECT_EQ(record.burn_version(), "0.21.0");
  EXPECT_EQ(record.root().children().front().key, "layer_norm");
  EXPECT_NE(record.root().Find("layer_norm")->Find("epsilon")->As<RecordNode::Nil>(), nullptr);
  EXPECT_NE(record.root().Find("absent")->As<RecordNode::Nil>(), nullptr);
  EXPECT_EQ(record.root().Find("layers")->children().size(), 2);
  EXPECT_NE(record.Find("choice.Norm.gamma"), nullptr);
  EXPECT_EQ(record.Under(".").size(), record.tensors().size());
  EXPECT_THAT(record.Under("layers.1"),
              ElementsAre(record.Find("layers.1.weight"), record.Find("layers.1.bias")));
  EXPECT_THAT(record.Under("layer"), testing::IsEmpty());
  EXPECT_THAT(record.Under("linear.weight"), testing::IsEmpty());
}

TEST(Read, OptimizerStateBelongsToTheModelsParameters) {
  for (const std::string& name : BurnNames("adagrad.")) {
    SCOPED_TRACE(name);
    const Record state = BurnRecord(name);
    const bool is_burnpack = state.format() == RecordFormat::kBurnpack;
    const Record model =
        BurnRecord(name.substr(0, name.rfind('.')) + (is_burnpack ? "_model.bpk" : "_model.mpk"));
    ASSERT_EQ(state.tensors().size(), 2);
    for (const RecordTensor& parameter : model.tensors()) {
      const auto sum = std::ranges::find_if(state.tensors(), [&](const RecordTensor& entry) {
        return entry.id == parameter.id || entry.path.starts_with(parameter.id + ".V1.Rank");
      });
      ASSERT_NE(sum, state.tensors().end()) << parameter.path;
      EXPECT_EQ(sum->tensor.spec(), parameter.tensor.spec());
      // Each of two steps sums 12 rows, so the gradient of a bias is 12.
      if (parameter.path == "bias") {
        EXPECT_THAT(Values(sum->tensor), testing::Each(2 * 12 * 12));
      }
    }
  }
}

TEST(Read, BurnpackKeepsItsScalars) {
  const Record state = BurnRecord("v0.22/adagrad.bpk");
  ASSERT_EQ(state.root().children().size(), 2);
  for (const RecordNode& entry : state.root().children()) {
    EXPECT_EQ(*entry.Find("lr_decay")->Find("time")->As<uint64_t>(), 2);
  }
}

TEST(Read, BurnpackNeedNotBeAligned) {
  const std::string header =
      "\xa1\x67tensors\xa2"
      "\x61w\xa3\x65"
      "dtype\x63"
      "F32\x65shape\x81\x01\x6c"
      "data_offsets\x82\x04\x08"
      "\x61x\xa3\x65"
      "dtype\x63"
      "F32\x65shape\x81\x01\x6c"
      "data_offsets\x82\x00\x04"s;
  const std::string start =
      "NRUB\x01\x00"s + BytesOf<uint32_t>({static_cast<uint32_t>(header.size())}) + header;
  const std::string padding(256 - start.size(), '\0');
  const std::string data = BytesOf<float>({1, 2});
  for (const std::string& file : {start + data, absl::StrCat(start, padding, data)}) {
    const Record record = Must(ParseRecord(file));
    EXPECT_THAT(Paths(record), ElementsAre("x", "w"));
    EXPECT_THAT(Values(record.Find("w")->tensor), ElementsAre(2));
  }
  // An aligned file, cut where an unaligned one would end.
  EXPECT_THAT(ParseRecord(start + padding.substr(0, data.size())), IsInvalid("truncated"));
}

TEST(Read, IdsAreSpelledAsBurnSpellsThem) {
  EXPECT_EQ(FormatId(342517937481054446), "trsc3m1vrr008");
  EXPECT_EQ(IdNumber("trsc3m1vrr008"), 342517937481054446);
  EXPECT_EQ(BurnRecord("v0.21/zoo_full.bpk").Find("linear.bias")->id,
            BurnRecord("v0.21/zoo_full.mpk").Find("linear.bias")->id);
}

TEST(Read, TheContentDecidesTheFormatWhateverTheName) {
  const TemporaryFolder folder;
  std::set<RecordFormat> formats;
  for (const std::string& name : BurnNames("buffers_full")) {
    const auto file = folder.Write("mes modèles/été 1.txt", BurnBytes(name));
    EXPECT_TRUE(LooksLikeRecord(file)) << name;
    const Record record = Must(ReadRecord(file));
    EXPECT_EQ(record.encoding().gzipped, name.ends_with(".gz"));
    formats.insert(record.format());
  }
  EXPECT_EQ(formats.size(), 5);
}

TEST(Read, OtherFilesDoNotLookLikeRecords) {
  const TemporaryFolder folder;
  for (const std::string& content : {""s, "# Notes"s, R"({"num_epochs": 10})"s, Zipped("a log"),
                                     R"({"metadata": {"total_size": 1}, "weight_map": {}})"s}) {
    EXPECT_FALSE(LooksLikeRecord(folder.Write("model.mpk", content))) << content;
  }
  EXPECT_FALSE(LooksLikeRecord(folder.path()));
  EXPECT_FALSE(LooksLikeRecord(folder.path() / "missing"));
}

TEST(Read, JsonMayBeSavedOnWindowsOrWithItsKeysSorted) {
  const TemporaryFolder folder;
  for (const char* name : {"v0.13/zoo_full.json", "v0.21/zoo_full.json"}) {
    const Record clean = BurnRecord(name);
    const std::string text = BurnBytes(name);
    for (const std::string& variant :
         {"\xef\xbb\xbf" + absl::StrReplaceAll(text, {{"\n", "\r\n"}}) + "\r\n",
          nlohmann::json::parse(text).dump()}) {
      const auto file = folder.Write("model.json", variant);
      EXPECT_TRUE(LooksLikeRecord(file));
      EXPECT_EQ(Contents(Must(ReadRecord(file)), true), Contents(clean, true));
    }
  }
}

TEST(Read, JsonThatOpensWithItsItemIsNotTakenForSafetensors) {
  nlohmann::json forged = nlohmann::json::parse(BurnBytes("v0.21/buffers_full.json"));
  forged.erase("_b");
  ASSERT_THAT(forged.dump(), testing::StartsWith(R"({"item":{")"));
  EXPECT_THAT(Paths(Must(ParseRecord(forged.dump()))), ElementsAre("counts", "mask", "scale"));
}

TEST(Read, JsonNumbersMayStraddleThePiecesThatItIsReadIn) {
  std::vector<uint8_t> bytes(200'000);
  std::string list;
  for (size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = i * i % 251;
    absl::StrAppend(&list, i == 0 ? "" : (i % 1000 == 0 ? " , " : ","), bytes[i]);
  }
  const std::string text =
      JsonParameter(absl::StrCat(R"("bytes":[)", list, R"(],"shape":[200000],"dtype":"U8")"));
  const TemporaryFolder folder;
  for (const std::string& content : {text, " " + text, "  " + text, Zipped(text)}) {
    const Record record = Must(ReadRecord(folder.Write("long.json", content)));
    EXPECT_TRUE(ViewOf(record.Find("w")->tensor) == BytesOf(bytes));
  }
}

TEST(Read, AModuleMayNameItsFieldsAsATensorDoes) {
  const Record record = Must(ParseRecord(JsonRecord(
      R"({"shape":[null,null],"value":[{"id":"a","param":{"value":[1.0],"shape":[1]}}],"id":null})")));
  EXPECT_THAT(Paths(record), ElementsAre("value.0"));
}

TEST(Read, TinyHalfWeightsOfAnOldRecordAreNotTakenForIntegers) {
  const std::string_view parameter = R"({"id":"a","param":{"value":[1,2],"shape":[2]}})";
  const Record record = Must(
      ParseRecord(JsonRecord(absl::StrCat(R"({"bias":)", parameter, R"(,"steps":)", parameter, "}"),
                             "half::binary16::f16")));
  EXPECT_THAT(Values(record.Find("bias")->tensor), ElementsAre(0x1p-24, 0x1p-23));
  EXPECT_THAT(Values(record.Find("steps")->tensor), ElementsAre(1, 2));
}

TEST(Read, JoinedGzipsAreOneFile) {
  const std::string file = BurnBytes("v0.21/buffers_full.mpk");
  EXPECT_EQ(Must(ParseRecord(Zipped(file.substr(0, 9)) + Zipped(file.substr(9)))).tensors().size(),
            3);
}

TEST(Read, WhatHappensToTheFileLaterDoesNotReachTheRecord) {
  const TemporaryFolder folder;
  const std::string data(3 << 20, '\7');
  const std::string header = R"({"w":{"dtype":"U8","shape":[3145728],"data_offsets":[0,3145728]}})";
  const auto file = folder.Write("w.safetensors", Safetensors(header, data));
  const Tensor tensor = Must(ReadRecord(file)).Find("w")->tensor;
  folder.Write("w.safetensors", "gone");
  EXPECT_TRUE(ViewOf(tensor) == data);
}

}  // namespace
}  // namespace kiln::test
