// Drafts a manifest, loads it and runs it.

#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "core/importer/importer.h"
#include "core/model/model.h"
#include "core/record/write.h"
#include "core/store/directory.h"
#include "tests/core/importer/cases.h"
#include "tests/support/files.h"
#include "tests/support/ops.h"
#include "tests/support/records.h"
#include "tests/support/status.h"

namespace kiln::test {

inline std::filesystem::path ModelData(std::string_view name) {
  return SourcePath("tests/data/models") / name;
}

// Takes the guesses of a draft to be right.
inline Draft Accepted(Draft draft) {
  EXPECT_EQ(absl::StrReplaceAll({{"\ndraft: true\n", "\n"}}, &draft.manifest), 1);
  return draft;
}

class ImporterFixture : public testing::Test {
 protected:
  // Writes a file in `folder`, in the format that its extension names.
  std::filesystem::path Save(std::string_view name, const Arrays& arrays) const {
    std::vector<RecordTensor> tensors;
    for (const auto& [path, tensor] : arrays) tensors.push_back({path, tensor});
    const WriteOptions options = Must(WriteOptionsFor(name));
    return folder.Write(name, Must(SerializeRecord(Must(MakeRecord(tensors)), options)));
  }

  // From a folder that has only the manifest, the files that it needs and `example`.
  absl::StatusOr<Model> Load(const Draft& draft, const std::filesystem::path& example = {}) {
    const TemporaryFolder version;
    version.Write(kManifestName, draft.manifest);
    for (const std::filesystem::path& file : draft.files) {
      version.Write(file.native(), ReadBytes(draft.folder / file));
    }
    if (!example.empty()) version.Write(example.filename().native(), ReadBytes(example));
    return Model::Load(version.path(), {.strict = true}, context);
  }

  Arrays Infer(const Model& model, const Arrays& inputs) {
    NamedSpecs specs;
    std::vector<Tensor> tensors;
    for (const auto& [name, tensor] : inputs) {
      specs.Add(name, tensor.spec());
      tensors.push_back(Tensor::CopyOf(tensor.spec(), tensor.bytes().data()));
    }
    const Plan plan = Must(model.graph->MakePlan(specs, {}, {}));
    Arrays outputs;
    for (const auto& [name, tensor] : Must(plan.Run(std::move(tensors), context))) {
      outputs.emplace(name, tensor);
    }
    return outputs;
  }

  // Every output is within 1e-4 of its largest value, and there is no other.
  void ExpectOutputs(const Draft& draft, const Case& wanted) {
    ExpectOutputs(Must(Load(draft)), wanted);
  }

  void ExpectOutputs(const Model& model, const Case& wanted) {
    const Arrays outputs = Infer(model, wanted.inputs);
    ASSERT_EQ(outputs.size(), wanted.expected.size());
    for (const auto& [name, expected] : wanted.expected) {
      ASSERT_TRUE(outputs.contains(name)) << name;
      EXPECT_EQ(outputs.at(name).shape(), expected.shape()) << name;
      EXPECT_TRUE(IsClose(outputs.at(name), Doubles(expected), 1e-4)) << name;
    }
  }

  TemporaryFolder folder;
  OpRunner runner;
  Context context{runner.buffers, runner.primitives};
};

}  // namespace kiln::test
