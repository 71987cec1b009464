// Drafts for records that do not say what their model is.

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/record/read.h"
#include "tests/core/importer/importer_fixture.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;
using testing::HasSubstr;
using testing::Not;

using BurnDraftTest = ImporterFixture;

fs::path BurnData(std::string_view name) { return SourcePath("tests/data/burn") / name; }

// The files under `root` whose names start with `prefix`, but for manifests.
std::vector<fs::path> FilesNamed(const fs::path& root, std::string_view prefix) {
  std::vector<fs::path> files;
  for (const fs::path& file : fs::recursive_directory_iterator(root)) {
    if (file.filename().native().starts_with(prefix) && file.extension() != ".pbtxt") {
      files.push_back(file);
    }
  }
  EXPECT_FALSE(files.empty()) << root << " has no " << prefix;
  return files;
}

Tensor Repeated(Shape shape, double value = 1, DType dtype = DType::kFp32) {
  const TensorSpec spec{dtype, std::move(shape)};
  return MakeTensor(dtype, spec.shape, std::vector<double>(spec.elements(), value));
}

TEST_F(BurnDraftTest, DraftOfEveryKindOfRecordRuns) {
  for (const auto& records :
       {FilesNamed(BurnData(""), "zoo"), FilesNamed(BurnData(""), "layer_norm."),
        FilesNamed(BurnData(""), "adagrad_model."), FilesNamed(ModelData("burn"), "model."),
        FilesNamed(ModelData("digits"), "model.")}) {
    for (const fs::path& record : records) {
      SCOPED_TRACE(record);
      const Model model = Must(Load(Accepted(Must(DraftManifest(record)))));
      Arrays zeros;
      for (const auto& [name, spec] : model.graph->inputs()) {
        Shape shape = spec.shape;
        std::ranges::replace(shape, kUnknownSize, 12);
        zeros.emplace(name, Repeated(shape, 0, spec.dtype));
      }
      const std::vector<double> y = Doubles(Infer(model, zeros).at("y"));
      EXPECT_FALSE(y.empty());
      EXPECT_TRUE(std::ranges::all_of(y, [](double value) { return std::isfinite(value); }));
    }
  }
}

TEST_F(BurnDraftTest, DraftDoesNotLoadUntilItIsAccepted) {
  const Draft draft = Must(DraftManifest(ModelData("digits")));
  EXPECT_EQ(draft.record, ModelData("digits/model.mpk"));
  EXPECT_GT(draft.assumed, 0);
  EXPECT_THAT(Load(draft), Fails(kFailedPrecondition, "it is a draft", "an activation here"));
}

TEST_F(BurnDraftTest, RightGuessesGiveBurnsNumbersFromEveryFormat) {
  const Case burn = ReadCase(ModelData("burn/tagger"));
  for (const fs::path& record : FilesNamed(ModelData("burn/tagger"), "model.")) {
    const Model model = Must(Load(Accepted(Must(DraftManifest(record)))));
    const Tensor scores = Infer(model, burn.inputs).at("y");
    // Burn's model ends in a log-softmax, which has no weights to show it.
    const NamedTensors y = Must(runner.Run("log_softmax { dim: 2 }", {{"x", scores}}));
    EXPECT_TRUE(IsClose(y[0].value, Doubles(burn.expected.at("y")), 1e-4)) << record;
  }
}

TEST_F(BurnDraftTest, EachBurnsLayerNormKeepsItsOwnFormula) {
  for (const fs::path& record : FilesNamed(BurnData(""), "layer_norm.")) {
    SCOPED_TRACE(record);
    const Record burn = Must(ReadRecord(record.parent_path() / "outputs.safetensors"));
    const auto rows = [&](std::string_view name) {
      const Tensor& tensor = burn.Find(name)->tensor;
      return Tensor::CopyOf({DType::kFp32, {tensor.elements() / 8, 8}}, tensor.bytes().data());
    };
    const Draft draft = Accepted(Must(DraftManifest(record)));
    EXPECT_EQ(draft.manifest.find("epsilon_outside_sqrt: true") != std::string::npos,
              record.parent_path().filename() == "v0.13");
    ExpectOutputs(draft, {{{"x", rows("x")}}, {{"y", rows("layer_norm")}}});
  }
}

TEST_F(BurnDraftTest, BurnsConfigIsAHintEvenIfItLooksLikeTheHubs) {
  const fs::path source = ModelData("burn/post_norm_padded");
  fs::copy(source / "model.mpk", folder.path());
  folder.Write("config.json", R"({"model_type": "bert", "other": {"d_model": 8, "n_heads": 2},
      "transformer": {"d_model": 16, "n_heads": 4, "norm_first": false, "quiet_softmax": false}})");
  ExpectOutputs(Accepted(Must(DraftManifest(folder.path()))), ReadCase(source));
}

TEST_F(BurnDraftTest, NoTensorIsDroppedInSilence) {
  const Draft draft = Must(DraftManifest(BurnData("v0.21/zoo_full.mpk")));
  EXPECT_GT(draft.left_out, 0);
  const Record record = Must(ReadRecord(draft.record));
  for (const RecordTensor& tensor : record.tensors()) {
    const std::string module = tensor.path.substr(0, tensor.path.rfind('.'));
    EXPECT_THAT(draft.manifest, HasSubstr(absl::StrCat("\"", module, "\"")));
  }
}

TEST_F(BurnDraftTest, PyTorchsLayoutAndNumberedNamesAreUnderstood) {
  const fs::path record = Save("net.safetensors", {{"net.2.weight", Repeated({5, 3})},
                                                   {"net.2.bias", Repeated({5}, 0)},
                                                   {"net.10.weight", Repeated({2, 5})},
                                                   {"net.10.bias", Repeated({2}, 0)}});
  ExpectOutputs(Accepted(Must(DraftManifest(record))),
                {{{"x", Repeated({1, 3}, 2)}}, {{"y", Repeated({1, 2}, 30)}}});
}

TEST_F(BurnDraftTest, NamesFromAFileStayText) {
  const std::string name = "é\"\\\nexpose_modules: true #";
  const fs::path record = Save("\"é.safetensors", {{name + ".weight", Repeated({2, 3})},
                                                   {name + ".bias", Repeated({2})},
                                                   {name + "x", Repeated({4})}});
  const Draft draft = Accepted(Must(DraftManifest(record)));
  EXPECT_FALSE(Must(Load(draft)).record.has_value());
  ExpectOutputs(draft, {{{"x", Repeated({1, 3}, 2)}}, {{"y", Repeated({1, 2}, 7)}}});
}

TEST_F(BurnDraftTest, OddShapesStillGiveAManifest) {
  const std::vector<Shape> shapes = {{},     {0},          {2, 0},      {0, 2, 3},
                                     {2, 2}, {2, 1, 1, 1}, Shape(5, 1), Shape(6, 1)};
  for (const Shape& shape : shapes) {
    Arrays tensors = {{"a.bias", Repeated(shape.empty() ? Shape() : Shape{shape[0]})},
                      {"c.weight", Repeated({4, 2})}};
    for (const char* path :
         {"a.weight", "b.gamma", "d.running_mean", "d.running_var", "d.weight"}) {
      tensors.emplace(path, Repeated(shape));
    }
    for (const char* file : {"odd.safetensors", "odd.bpk"}) {
      const Draft draft = Must(DraftManifest(Save(file, tensors)));
      EXPECT_THAT(ParseManifest(draft.manifest), IsOk()) << draft.manifest;
    }
  }
}

TEST_F(BurnDraftTest, WhatHoldsNoModelIsRefused) {
  EXPECT_THAT(DraftManifest(folder.path() / "absent"), Fails(kNotFound, "absent"));
  Save(".hidden.safetensors", {{"a.weight", Repeated({2, 3})}});
  EXPECT_THAT(DraftManifest(folder.path()), IsInvalid("holds no record"));
  EXPECT_THAT(DraftManifest(ModelData("burn/tagger")),
              IsInvalid("several", "model.bin, model.bpk"));
  for (const fs::path& record : FilesNamed(SourcePath("tests/data/training"), "optimizer.")) {
    EXPECT_THAT(DraftManifest(record), IsInvalid("AdaGrad's state")) << record;
  }
  for (const fs::path& record : FilesNamed(BurnData(""), "buffers")) {
    // Without names, a lone vector may be a norm's weight.
    if (Must(ReadRecord(record)).positional()) continue;
    EXPECT_THAT(DraftManifest(record), IsInvalid("no layer that Kiln can draft")) << record;
  }
  EXPECT_THAT(DraftManifest(SourcePath("LICENSE")), IsInvalid("LICENSE"));
}

TEST_F(BurnDraftTest, ExampleBesideTheRecordProvesOnlyARightDraft) {
  const fs::path source = ModelData("burn/post_norm_padded");
  fs::copy(source / "model.mpk", folder.path());
  Case burn = ReadCase(source);
  burn.inputs.merge(burn.expected);
  const fs::path example = Save("example.safetensors", burn.inputs);
  const auto load_with = [&](std::string_view config) {
    folder.Write("config.json", config);
    return Load(Must(DraftManifest(folder.path(), DType::kFp32, example)), example).status();
  };
  EXPECT_THAT(load_with(R"({"n_heads": 4})"), IsOk());
  EXPECT_THAT(load_with(R"({"n_heads": 2})").message(), HasSubstr("it is off by"));
}

TEST_F(BurnDraftTest, ExampleNamesAndSizesTheInput) {
  const std::map<Shape, std::string> cases = {{{2, 1, 8, 8}, "[-1, 1, 8, 8]"},
                                              {{2, 8, 8}, "[-1, 8, 8]"},
                                              {{2, 12, 8, 1}, "[-1, 12, 8, 1]"}};
  for (const auto& [shape, declared] : cases) {
    const fs::path example =
        Save("example.safetensors", {{"p", Repeated({2, 10})}, {"q", Repeated(shape)}});
    const std::string text =
        Must(DraftManifest(ModelData("digits"), DType::kFp32, example)).manifest;
    EXPECT_THAT(text, HasSubstr(R"(input { name: "q" dtype: FP32 shape: )" + declared));
    EXPECT_THAT(text, HasSubstr(R"(output { name: "p" })"));
    EXPECT_THAT(text, Not(HasSubstr(R"(name: "x")")));
  }
}

TEST_F(BurnDraftTest, ExampleThatCannotBeUnderstoodIsRefused) {
  const auto draft_with = [](const fs::path& example) {
    return DraftManifest(ModelData("digits"), DType::kFp32, example);
  };
  EXPECT_THAT(draft_with(Save("e.safetensors", {{"a", Repeated({1, 3})}, {"b", Repeated({1, 3})}})),
              IsInvalid("the float input x and the float output y, but has a, b"));
  EXPECT_THAT(draft_with(Save("e.safetensors", {{"x", Repeated({1, 8, 8}, 1, DType::kFp16)},
                                                {"y", Repeated({1, 10})}})),
              IsInvalid("must be FP32"));
  EXPECT_THAT(draft_with(BurnData("v0.21/layer_norm.mpk")), IsInvalid("must be safetensors"));
  EXPECT_THAT(draft_with(ModelData("burn/tagger/model.mpk")), IsInvalid("another name"));
}

}  // namespace
}  // namespace kiln::test
