#include "core/model/model.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/graph/manifest.h"
#include "core/store/directory.h"
#include "kiln/v1/models.pb.h"
#include "tests/support/files.h"
#include "tests/support/models.h"
#include "tests/support/records.h"

namespace kiln::test {
namespace {

using enum absl::StatusCode;

TEST(ManifestTest, SyntaxErrorHasItsLine) {
  EXPECT_THAT(ParseManifest("format: 1\nnode { op { layer_nrom {} } }"),
              IsInvalid("line 2, column", "layer_nrom"));
}

TEST(ManifestTest, FormatIsRequiredAndANewerOneExplainsWhatFollows) {
  EXPECT_THAT(ParseManifest(""), IsInvalid("`format: 1` is missing"));
  EXPECT_THAT(ParseManifest("format: 2 novelty {}"), Fails(kUnimplemented, "needs a newer Kiln"));
}

TEST(ManifestTest, RecordCannotLieOutsideTheFolder) {
  for (const char* name :
       {"../model.mpk", "/model.mpk", "a/../../b", "a/", "a//b", "..", ".", R"(a\000b)"}) {
    EXPECT_THAT(ParseManifest(absl::StrCat("format: 1 record: '", name, "'")),
                IsInvalid("beside the manifest"));
    EXPECT_THAT(ParseManifest(absl::StrCat("format: 1 part { path: 'p' record: '", name, "' }")),
                IsInvalid("part", "beside the manifest"));
    EXPECT_THAT(ParseManifest(absl::StrCat("format: 1 text { tokenizer: '", name, "' }")),
                IsInvalid("tokenizer must name a subfolder"));
  }
}

class ModelTest : public testing::Test {
 protected:
  ModelTest() { folder.Write("model.safetensors", NormFile(10)); }

  absl::StatusOr<Model> Load() { return Model::Load(folder.path(), {}, context); }

  absl::StatusOr<Model> Load(std::string_view manifest) {
    folder.Write(kManifestName, manifest);
    return Load();
  }

  TemporaryFolder folder;
  OpRunner runner;
  Context context{runner.buffers, runner.primitives};
};

TEST_F(ModelTest, RecordIsKeptOnlyIfItsModulesAreExposed) {
  const auto offers = [](const Model& model) {
    return absl::StrCat(model.graph ? "graph" : "", model.record ? "+modules" : "");
  };
  EXPECT_EQ(offers(Must(Load())), "+modules");
  EXPECT_EQ(offers(Must(Load(kNormManifest))), "graph");
  EXPECT_EQ(offers(Must(Load(absl::StrCat(kNormManifest, "expose_modules: true")))),
            "graph+modules");
  EXPECT_EQ(offers(Must(Load("format: 1 record: 'model.safetensors' expose_modules: true"))),
            "+modules");
}

TEST_F(ModelTest, ManifestSavedOnWindowsLoads) {
  const std::string text =
      absl::StrReplaceAll(absl::StrCat("# Größe\n", kNormManifest), {{"\n", "\r\n"}});
  const Model model = Must(Load("\xEF\xBB\xBF" + text));
  EXPECT_NE(model.graph, nullptr);
  EXPECT_EQ(model.files.at("model.pbtxt").size, text.size() + 3);
  EXPECT_THAT(Load("\xFF\xFE" + text), IsInvalid("model.pbtxt", "UTF-16"));
}

TEST_F(ModelTest, ErrorNamesTheFileAtFault) {
  EXPECT_THAT(Load("format: 1 {"), IsInvalid("model.pbtxt: line 1"));
  EXPECT_THAT(Load("format: 1 record: 'gone.mpk'"), Fails(kNotFound, "gone.mpk"));
  EXPECT_THAT(Load(absl::StrReplaceAll(kNormManifest, {{"record:", "#"}})),
              IsInvalid("model.pbtxt: line 5: node 1", "names no record"));
  EXPECT_THAT(Load(absl::StrReplaceAll(kNormManifest, {{"dtype: FP32", ""}})),
              IsInvalid("model.pbtxt: line 3: input"));
  EXPECT_THAT(Load(absl::StrCat(kNormManifest, "output { name: 'z' }")),
              IsInvalid("model.pbtxt: line 4: output"));
  EXPECT_THAT(Load(absl::StrCat(kNormManifest, "node: [{ op { relu {} } },\n{}]")),
              IsInvalid("model.pbtxt: node 3: no op"));
  EXPECT_THAT(Load(std::string(kMaxManifestBytes + 1, ' ')),
              Fails(kResourceExhausted, "model.pbtxt"));
  folder.Write("model.safetensors", NormFile(10).substr(0, 40));
  EXPECT_THAT(Load(kNormManifest), IsInvalid("model.safetensors"));
}

TEST_F(ModelTest, UnreadableManifestDoesNotExposeTheWeights) {
  const std::filesystem::path manifest = folder.path() / kManifestName;
  std::filesystem::create_symlink("nowhere", manifest);
  EXPECT_THAT(Load(), Fails(kNotFound, "model.pbtxt"));
  std::filesystem::remove(manifest);
  ASSERT_EQ(mkfifo(manifest.c_str(), 0600), 0);
  EXPECT_FALSE(Load().ok());
}

TEST_F(ModelTest, LoadingWarmsItAndKeepsItsWarnings) {
  const Record spare = Must(MakeRecord({{"norm.gamma", Filled(1)}, {"spare", Filled(1)}}));
  folder.Write("model.safetensors", Must(SerializeRecord(spare, {})));
  EXPECT_EQ(Must(Load(kNormManifest)).warnings.at(0).kind, "unused_tensor");

  folder.Write("model.safetensors", NormFile(0, 64));
  const Model model = Must(Load(absl::StrReplaceAll(kNormManifest, {{"[-1, -1]", "[-1, 64]"}})));
  v1::DescribeResponse described;
  model.graph->DescribeSteps(described);
  EXPECT_GT(described.steps(0).seconds(), 0);
}

TEST_F(ModelTest, EveryExampleLoads) {
  for (const auto& model : std::filesystem::directory_iterator(SourcePath("deploy/models"))) {
    if (!model.is_directory()) continue;
    EXPECT_THAT(Model::Load(model.path() / "1", {}, context), IsOk());
  }
}

}  // namespace
}  // namespace kiln::test
