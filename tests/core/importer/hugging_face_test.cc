// Manifests for Hugging Face folders, against the outputs of transformers, sentence-transformers
// and timm.

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/core/importer/importer_fixture.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;
using testing::HasSubstr;

class HuggingFaceTest : public ImporterFixture {
 protected:
  // Makes `copy` a fresh copy of a model of tests/data/models/hub.
  void Copy(std::string_view model) const {
    fs::remove_all(copy);
    fs::copy(ModelData("hub") / model, copy, fs::copy_options::recursive);
  }

  // Adds `members` to the end of a file's JSON object, where they replace any of the same names.
  void Set(const fs::path& file, std::string_view members) const {
    std::string text = ReadBytes(copy / file);
    text.insert(text.rfind('}'), absl::StrCat(", ", members));
    Replace(file, text);
  }

  void Replace(const fs::path& file, std::string_view content) const {
    folder.Write((copy / file).native(), content);
  }

  const fs::path copy = folder.path() / "model";
};

TEST_F(HuggingFaceTest, EveryArchitectureGivesItsLibrarysNumbers) {
  int models = 0;
  for (const fs::path& model : fs::directory_iterator(ModelData("hub"))) {
    SCOPED_TRACE(model);
    const Draft draft = Must(DraftManifest(model));
    EXPECT_EQ(draft.assumed + draft.left_out, 0);
    ExpectOutputs(draft, ReadCase(model));
    ++models;
  }
  EXPECT_GE(models, 15);
}

TEST_F(HuggingFaceTest, SettingDoesWhatItDoesInItsOwnLibrary) {
  int variants = 0;
  for (const fs::path& model : fs::directory_iterator(ModelData("hub_variants"))) {
    for (const fs::path& variant : fs::directory_iterator(model)) {
      SCOPED_TRACE(variant);
      Copy(model.filename().native());
      fs::copy(variant, copy, fs::copy_options::recursive | fs::copy_options::overwrite_existing);
      ExpectOutputs(Must(DraftManifest(copy)), ReadCase(variant));
      ++variants;
    }
  }
  EXPECT_GE(variants, 20);
}

TEST_F(HuggingFaceTest, WeightsInSeveralFilesLoadWithOrWithoutAManifest) {
  for (const char* name : {"shards", "dense", "encoder_apart"}) {
    SCOPED_TRACE(name);
    const fs::path source = ModelData("hub_layouts") / name;
    ExpectOutputs(Must(DraftManifest(source)), ReadCase(source));
    for (const bool import_only : {false, true}) {
      const Model model = Must(Model::Load(source, {.import_only = import_only}, context));
      ASSERT_NE(model.tokenizer, nullptr) << model.import_error;
      ExpectOutputs(model, ReadCase(source));
      EXPECT_EQ(model.record.has_value(), !import_only);
      EXPECT_EQ(model.bytes(), model.graph->bytes() + model.tokenizer->bytes() +
                                   (import_only ? 0 : model.record->bytes()));
      for (const fs::path& file : Must(DraftManifest(source)).files) {
        EXPECT_EQ(model.files.at(file), Must(Digest::Of(source / file))) << file;
      }
    }
  }
}

TEST_F(HuggingFaceTest, WithLessMemoryAFolderLosesItsTextAndThenItsGraph) {
  const fs::path source = ModelData("hub_layouts/dense");
  std::vector<std::string> offers;
  for (size_t bytes = 64 << 20; bytes > 1000; bytes = bytes * 3 / 4) {
    LoadOptions options{.record_limits = {.bytes = bytes}};
    const absl::StatusOr<Model> model = Model::Load(source, options, context);
    if (!model.ok()) break;
    const std::string offer = model->tokenizer ? "text" : model->graph ? "graph" : "record";
    if (!offers.empty() && offers.back() == offer) continue;
    offers.push_back(offer);
    EXPECT_TRUE(model->record.has_value());
    if (offer == "text") continue;
    EXPECT_THAT(model->import_error, Fails(kFailedPrecondition, "--max-model-bytes"));
    EXPECT_TRUE(model->graph == nullptr || !model->graph->manifest().has_text());
    // It settles for less only if no more memory is to be had.
    options.spare_bytes = 1;
    EXPECT_THAT(Model::Load(source, options, context), Fails(kResourceExhausted));
  }
  EXPECT_THAT(offers, testing::ElementsAre("text", "graph", "record"));
}

TEST_F(HuggingFaceTest, ImportOnlyExposesNothingAndHasNoFallback) {
  const LoadOptions options{.import_precision = DType::kInt8, .import_only = true};
  Copy("distilbert");
  EXPECT_EQ(Must(Model::Load(copy, options, context)).graph->manifest().precision(), v1::INT8);
  Replace(kManifestName, Must(DraftManifest(copy)).manifest + "expose_modules: true");
  EXPECT_FALSE(Must(Model::Load(copy, options, context)).record.has_value());
  Replace(kManifestName, "format: 1 record: 'model.safetensors' expose_modules: true");
  EXPECT_THAT(Model::Load(copy, options, context), IsInvalid("at least one input"));
  fs::remove(copy / kManifestName);
  Set("config.json", R"("activation": "mish")");
  EXPECT_THAT(Model::Load(copy, options, context), Fails(kUnimplemented, "mish"));
  fs::remove(copy / "config.json");
  EXPECT_THAT(Model::Load(copy, options, context), IsInvalid("no config.json"));
}

TEST_F(HuggingFaceTest, WhatKilnWouldComputeWronglyIsRefusedByName) {
  struct Change {
    const char* model;
    const char* members;
    const char* named;
    const char* file = "config.json";
  };
  constexpr const char* kEncoder = "sentence_bert_config.json";
  const std::vector<Change> changes = {
      {"bert_tagger", R"("model_type": "unheard_of")", "the architecture \"unheard_of\""},
      {"bert_tagger", R"("architectures": ["BertLMHeadModel"])", "BertLMHeadModel"},
      {"bert_tagger", R"("position_embedding_type": "relative_key")", "relative_key"},
      {"bert_tagger", R"("hidden_act": "mish")", "mish"},
      {"bert_tagger", R"("hidden_act": null)", "hidden_act must"},
      {"bert_tagger", R"("add_cross_attention": true)", "add_cross_attention"},
      {"bert_tagger", R"("pruned_heads": {"0": [1]})", "pruned_heads"},
      {"bert_tagger", R"("transformers_weights": "../w.safetensors")", "../w"},
      {"bert_tagger", R"("layer_norm_eps": Infinity)", "layer_norm_eps must"},
      {"bert_tagger", R"("layer_norm_eps": NaN)", "layer_norm_eps must"},
      {"bert_tagger", R"("num_hidden_layers": 2147483648)", "encoder.layer.2"},
      {"bert_tagger", R"("num_attention_heads": "3")", "num_attention_heads must"},
      {"xlm_roberta", R"("pad_token_id": null)", "pad_token_id must"},
      {"distilbert", R"("is_causal": true)", "is_causal"},
      {"bert_sentences", R"("config_args": {"hidden_act": 1})", "hidden_act", kEncoder},
      {"bert_sentences", R"("transformer_task": "fill-mask")", "fill-mask", kEncoder},
      {"bert_sentences", R"("pooling_mode": "median")", "median", "1_Pooling/config.json"},
      {"resnet_basic", R"("layer_type": "preactivation")", "preactivation"},
      {"resnet_basic", R"("depths": [1e300])", "stages.0.layers.2"},
      {"resnet_bottleneck", R"("num_labels": 0)", "num_labels"},
      {"timm_basic", R"("architecture": "seresnet18")", "seresnet18"},
      {"timm_basic", R"("model_args": {"output_stride": 8})", "output_stride"},
      {"timm_basic", R"("global_pool": "max")", "global_pool"},
  };
  for (const Change& change : changes) {
    Copy(change.model);
    Set(change.file, change.members);
    EXPECT_THAT(DraftManifest(copy).status().message(), HasSubstr(change.named)) << change.members;
  }
}

TEST_F(HuggingFaceTest, UnknownKeyIsRefusedInEveryFile) {
  for (const char* model : {"bert_sentences", "distilbert", "resnet_basic", "timm_basic"}) {
    const fs::path source = ModelData("hub") / model;
    for (const fs::path& file : fs::recursive_directory_iterator(source)) {
      if (file.extension() != ".json") continue;
      const fs::path name = file.lexically_relative(source);
      Copy(model);
      Set(name, R"("unheard_of": false)");
      EXPECT_THAT(DraftManifest(copy), Fails(kUnimplemented, name.native(), "unheard_of"));
    }
  }
}

TEST_F(HuggingFaceTest, WeightsAreThoseThatTheConfigNames) {
  Copy("distilbert");
  fs::rename(copy / "model.safetensors", copy / "tuned.safetensors");
  fs::copy(ModelData("hub/distilbert_answers/model.safetensors"), copy);
  Set("config.json", R"("transformers_weights": "tuned.safetensors")");
  EXPECT_THAT(DraftManifest(copy / "model.safetensors"), IsInvalid("tuned.safetensors"));
  ExpectOutputs(Must(DraftManifest(copy)), ReadCase(copy));
}

TEST_F(HuggingFaceTest, ConfigSavedOnWindowsIsRead) {
  Copy("distilbert");
  const std::string manifest = Must(DraftManifest(copy)).manifest;
  Replace("config.json", "\xEF\xBB\xBF" + ReadBytes(copy / "config.json"));
  EXPECT_EQ(Must(DraftManifest(copy)).manifest, manifest);
}

TEST_F(HuggingFaceTest, DamagedConfigIsRefused) {
  Copy("distilbert");
  const auto draft_with = [&](std::string_view config) {
    Replace("config.json", config);
    return DraftManifest(copy);
  };
  EXPECT_THAT(draft_with("{"), IsInvalid("config.json", "line 1"));
  EXPECT_THAT(draft_with("\xFF\xFE{"), IsInvalid("config.json", "UTF-16"));
  EXPECT_THAT(draft_with(std::string(100'000, '[') + std::string(100'000, ']')),
              Fails(kResourceExhausted, "config.json", "nest"));
  EXPECT_THAT(draft_with("[" + std::string(300'000, ',')),
              Fails(kResourceExhausted, "config.json", "values"));
  EXPECT_THAT(draft_with(std::string((16 << 20) + 1, ' ')),
              Fails(kResourceExhausted, "config.json", "at most 16777216 bytes"));
  fs::remove(copy / "config.json");
  fs::create_symlink("nowhere", copy / "config.json");
  EXPECT_THAT(DraftManifest(copy), Fails(kNotFound, "config.json"));
}

TEST_F(HuggingFaceTest, FolderWithoutUsableWeightsSaysWhatItHas) {
  Copy("distilbert");
  Replace("model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(DraftManifest(copy), IsInvalid("LFS"));
  fs::rename(copy / "model.safetensors", copy / "pytorch_model.bin");
  EXPECT_THAT(DraftManifest(copy), IsInvalid("pytorch_model.bin", "model.safetensors"));
  Replace("model.safetensors.index.json", "{}");
  EXPECT_THAT(DraftManifest(copy), IsInvalid("shards"));
  Replace("adapter_config.json", "{}");
  EXPECT_THAT(DraftManifest(copy), Fails(kUnimplemented, "adapter_config.json"));
}

}  // namespace
}  // namespace kiln::test
