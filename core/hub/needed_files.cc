#include "core/hub/needed_files.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/hub/id.h"
#include "core/importer/hugging_face/registry.h"
#include "core/importer/json_config.h"
#include "core/os/files.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln::hub {
namespace {

namespace fs = std::filesystem;

// The load reports a manifest's faults.
struct SilentCollector final : google::protobuf::io::ErrorCollector {
  void RecordError(int /*line*/, int /*column*/, absl::string_view /*message*/) override {}
};

// Whether a module of sentence-transformers is a model of transformers, with its files.
bool IsEncoderModule(std::string_view type) {
  return type.ends_with(".Transformer") || type.ends_with(".MLMTransformer") ||
         type.ends_with(".CLIPModel");
}

class Chooser {
 public:
  explicit Chooser(const CommitFiles& files) : files_(files) {}

  absl::StatusOr<std::set<std::string>> Choose() && {
    ABSL_RETURN_IF_ERROR(Has("model.pbtxt") ? ChooseByManifest() : ChooseByConfig());
    return std::move(needed_);
  }

 private:
  // A path that a file of the model gives may lead anywhere.
  Presence Find(const fs::path& path) const {
    const std::string normal = path.lexically_normal();
    return StaysInside(normal) ? files_.find(normal) : Presence::kAbsent;
  }
  bool Has(const fs::path& path) const { return Find(path) == Presence::kThere; }
  bool MayHave(const fs::path& path) const { return Find(path) != Presence::kAbsent; }
  bool HasAny(const fs::path& folder, std::initializer_list<const char*> names) const {
    return std::ranges::any_of(names, [&](const char* name) { return Has(folder / name); });
  }

  absl::Status CheckNotAbsent(const fs::path& path) const {
    if (MayHave(path)) return absl::OkStatus();
    return absl::FailedPreconditionError("it has no file " + Quoted(path.native()));
  }

  absl::Status Require(const fs::path& path) {
    ABSL_RETURN_IF_ERROR(CheckNotAbsent(path));
    needed_.insert(path.lexically_normal());
    return absl::OkStatus();
  }

  // For files that decide the model's answers if it has them.
  void Expect(const fs::path& folder, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (MayHave(folder / name)) needed_.insert((folder / name).lexically_normal());
    }
  }

  // For files that few models have, or that only repeat what others say.
  void Accept(const fs::path& folder, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (Has(folder / name)) needed_.insert((folder / name).lexically_normal());
    }
  }

  absl::StatusOr<fs::path> Obtain(const fs::path& path) const {
    ABSL_RETURN_IF_ERROR(CheckNotAbsent(path));
    ABSL_RETURN_IF_ERROR(files_.obtain(path.lexically_normal()));
    return files_.folder / path.lexically_normal();
  }

  absl::StatusOr<Config> ReadConfig(const fs::path& path) const {
    ABSL_ASSIGN_OR_RETURN(const fs::path file, Obtain(path));
    return Config::Read(file);
  }

  // `path` is a record, or the index of its shards.
  absl::Status RequireRecord(const fs::path& path) {
    if (!path.native().ends_with(".index.json")) return Require(path);
    ABSL_ASSIGN_OR_RETURN(const Config index, ReadConfig(path));
    const Config shards = index.At("weight_map");
    for (const std::string& tensor : shards.Keys()) {
      const std::string shard = shards.Text(tensor);
      if (!shard.ends_with(".safetensors")) {
        return Invalid(Printable(path.native()), ": the shard ", Quoted(shard),
                       " is not safetensors");
      }
      ABSL_RETURN_IF_ERROR(Require(path.parent_path() / shard));
    }
    return absl::OkStatus();
  }

  absl::Status RequireWeights(const fs::path& folder) {
    const fs::path whole = folder / "model.safetensors";
    const fs::path index = folder / "model.safetensors.index.json";
    if (!Has(whole) && Has(index)) return RequireRecord(index);
    if (MayHave(whole) ||
        !(Has(folder / "pytorch_model.bin") || Has(folder / "pytorch_model.bin.index.json"))) {
      return Require(whole);
    }
    return absl::FailedPreconditionError(absl::StrCat(
        "its weights are a pickle, with no ", Printable(whole.native()),
        "; give a revision that adds safetensors, such as ID@refs/pr/1, or save the model again "
        "with its own library and give that folder"));
  }

  void ChooseTokenizer(const fs::path& folder) {
    Expect(folder, {"tokenizer.json", "tokenizer_config.json"});
    Accept(folder, {"special_tokens_map.json", "added_tokens.json"});
    if (Has(folder / "tokenizer.json")) return;
    Expect(folder, {"special_tokens_map.json", "added_tokens.json"});
    // spiece.model only lets the load say why it takes no text.
    const std::initializer_list<const char*> lone_files = {
        "vocab.txt", "spm.model", "sentencepiece.bpe.model", "spiece.model", "tokenizer.model"};
    Accept(folder, lone_files);
    if (HasAny(folder, {"vocab.json", "merges.txt"})) {
      Expect(folder, {"vocab.json", "merges.txt"});
    } else if (!HasAny(folder, lone_files)) {
      Expect(folder, {"vocab.txt"});
    }
  }

  // Either file may hold the settings. A cache that has one need not know of the other.
  void ChooseImageProcessor(const fs::path& folder, const Config& config) {
    const std::initializer_list<const char*> names = {"preprocessor_config.json",
                                                      "processor_config.json"};
    Accept(folder, names);
    const bool takes_images = config.Has("num_channels") || config.Has("vision_config");
    if (takes_images && !HasAny(folder, names)) Expect(folder, names);
  }

  absl::Status ChooseByManifest() {
    ABSL_ASSIGN_OR_RETURN(const fs::path file, Obtain("model.pbtxt"));
    ABSL_ASSIGN_OR_RETURN(const std::string text, ReadText(file, 4 << 20));
    SilentCollector collector;
    google::protobuf::TextFormat::Parser parser;
    parser.RecordErrorsTo(&collector);
    parser.AllowUnknownField(true);
    parser.SetRecursionLimit(100);
    v1::Manifest manifest;
    if (!parser.ParseFromString(text, &manifest)) {
      return Invalid(Printable(file.native()), " is not a manifest");
    }
    std::vector<std::string> records = {manifest.record(), manifest.example()};
    for (const v1::Manifest::Part& part : manifest.part()) records.push_back(part.record());
    for (const std::string& record : records) {
      if (record.empty()) continue;
      ABSL_RETURN_IF_ERROR(RequireRecord(record));
    }
    if (manifest.has_text()) {
      ChooseTokenizer(manifest.text().tokenizer());
      // It may name the tokenizer's class.
      Accept(manifest.text().tokenizer(), {"config.json"});
    }
    return absl::OkStatus();
  }

  absl::Status ChooseEncoder(const fs::path& folder) {
    if (!MayHave(folder / "config.json")) {
      return absl::FailedPreconditionError(
          absl::StrCat("it has neither ", Printable((folder / "config.json").native()),
                       ", as transformers and timm save, nor a model.pbtxt"));
    }
    ABSL_ASSIGN_OR_RETURN(const Config config, ReadConfig(folder / "config.json"));
    ABSL_RETURN_IF_ERROR(FindArchitecture(config).status());
    // These let the load refuse what it would otherwise get wrong.
    Accept(folder, {"adapter_config.json", "chat_template.jinja"});
    ChooseImageProcessor(folder, config);
    if (config.Has("vocab_size") || config.Has("text_config") ||
        Has(folder / "tokenizer_config.json")) {
      ChooseTokenizer(folder);
    }
    const std::string named = config.Text("transformers_weights");
    if (named.ends_with(".safetensors") || named.ends_with(".safetensors.index.json")) {
      return RequireRecord(folder / named);
    }
    return RequireWeights(folder);
  }

  absl::Status ChooseModule(const Config& module) {
    const fs::path folder = module.Text("path");
    const std::string type = module.Text("type");
    if (IsEncoderModule(type)) {
      Expect(folder, {"sentence_bert_config.json"});
      Accept(folder, {"sentence_roberta_config.json", "sentence_distilbert_config.json",
                      "sentence_camembert_config.json", "sentence_albert_config.json",
                      "sentence_xlm-roberta_config.json", "sentence_xlnet_config.json"});
      return ChooseEncoder(folder);
    }
    if (type.ends_with(".Normalize")) {
      Accept(folder, {"config.json"});
    } else {
      Expect(folder, {"config.json"});
    }
    if (type.ends_with(".Dense")) return RequireWeights(folder);
    if (folder.has_filename()) Accept(folder, {"model.safetensors"});
    return absl::OkStatus();
  }

  absl::Status ChooseByConfig() {
    if (!MayHave("modules.json")) return ChooseEncoder("");
    ABSL_ASSIGN_OR_RETURN(const Config list, ReadConfig("modules.json"));
    const std::vector<Config> modules = list.Children();
    if (modules.empty()) return list.Refuse("a model with no modules");
    if (const std::string first = modules.front().Text("type"); !IsEncoderModule(first)) {
      return list.Refuse("the module " + Quoted(first));
    }
    Expect("", {"config_sentence_transformers.json"});
    Accept("", {"config.json"});
    for (const Config& module : modules) {
      ABSL_RETURN_IF_ERROR(ChooseModule(module));
    }
    return absl::OkStatus();
  }

  const CommitFiles& files_;
  std::set<std::string> needed_;
};

}  // namespace

absl::StatusOr<std::set<std::string>> NeededFiles(const CommitFiles& files) {
  return Chooser(files).Choose();
}

}  // namespace kiln::hub
