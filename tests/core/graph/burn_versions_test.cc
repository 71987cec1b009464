#include "core/graph/burn_versions.h"

#include <gtest/gtest.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/graph/builder.h"
#include "core/record/builder.h"
#include "kiln/v1/op.pb.h"
#include "tests/support/models.h"

namespace kiln::test {
namespace {

// With convolutions of kernels 2 and 3.
Record SavedByBurn(const std::string& version, bool element_lists = false) {
  RecordBuilder builder({});
  builder.encoding().format = RecordFormat::kNamedMessagePack;
  builder.encoding().element_lists = element_lists;
  builder.metadata() = {{"version", version}};
  EXPECT_THAT(builder.Add({"even.weight", RandomTensor(DType::kFp32, {1, 1, 2}, 1)}), IsOk());
  EXPECT_THAT(builder.Add({"odd.weight", RandomTensor(DType::kFp32, {1, 1, 3}, 1)}), IsOk());
  return Must(std::move(builder).FinishFromPaths());
}

bool Adopts(const Record& record, std::string_view text, std::string_view attribute) {
  v1::Op op = ParseOp(text);
  AdoptBurnFormula(record, op);
  return op.ShortDebugString().find(absl::StrCat(attribute, ": true")) != std::string::npos;
}

TEST(OldBurnTest, EachFormulaHoldsFromItsFirstReleaseToItsLast) {
  constexpr struct {
    const char* op;
    const char* attribute;
    const char* first;
    const char* last;
    const char* next;
  } kFormulas[] = {
      {"group_norm", "variance_from_sqrt", "0.11.0", "0.11.1", "0.12.0"},
      {"transformer_encoder", "normalized_residual", "0.8.0", "0.11.1", "0.12.0"},
      {"layer_norm", "epsilon_outside_sqrt", "0.8.0", "0.13.2", "0.14.0"},
      {"transformer_encoder", "epsilon_outside_sqrt", "0.8.0", "0.13.2", "0.14.0"},
      {"group_norm", "epsilon_outside_sqrt", "0.11.0", "0.16.1", "0.17.0"},
      {"instance_norm", "epsilon_outside_sqrt", "0.13.0", "0.16.1", "0.17.0"},
      {"attention", "quiet_softmax_shifted", "0.11.0", "0.19.1", "0.20.0"},
      {"multi_head_attention", "quiet_softmax_shifted", "0.11.0", "0.20.0-pre.4", "0.20.0-pre.5"},
      {"transformer_encoder", "quiet_softmax_shifted", "0.11.0", "0.19.1", "0.20.1"},
      {"max_pool1d", "keep_last_window", "0.20.0", "0.21.0", "0.19.1"},
      {"max_pool2d", "keep_last_window", "0.20.0", "0.21.0", "0.22.1"},
      {"avg_pool1d", "keep_last_window", "0.20.0", "0.21.0", "0.22.0"},
      {"avg_pool2d", "keep_last_window", "0.20.0", "0.22.0-pre.4", "0.22.0"},
      {"avg_pool1d", "count_uneven_padding", "0.21.0", "0.21.0", "0.20.1"},
      {"avg_pool2d", "count_uneven_padding", "0.21.0", "0.21.0", "0.22.0"},
  };
  for (const auto& [name, attribute, first, last, next] : kFormulas) {
    SCOPED_TRACE(absl::StrCat(name, " ", attribute));
    const std::string op = absl::StrCat(name, " {}");
    EXPECT_TRUE(Adopts(SavedByBurn(first), op, attribute));
    EXPECT_TRUE(Adopts(SavedByBurn(last), op, attribute));
    for (const char* version : {next, "1.2.0", "", "0.x"}) {
      EXPECT_FALSE(Adopts(SavedByBurn(version), op, attribute)) << version;
    }
    const std::string stated = absl::StrCat(name, " { ", attribute, ": false }");
    EXPECT_FALSE(Adopts(SavedByBurn(last), stated, attribute));
  }
}

TEST(OldBurnTest, ListedTensorsOutweighALaterVersion) {
  for (const char* version : {"0.14.0", "0.15.0"}) {
    EXPECT_TRUE(Adopts(SavedByBurn(version, /*element_lists=*/true), "layer_norm {}",
                       "epsilon_outside_sqrt"));
  }
}

TEST(OldBurnTest, ChangedDefaultIsFoundUntilTheOpWritesItOut) {
  const auto advice = [](std::string_view op, const char* version, std::string_view path = "") {
    return FindChangedDefault(SavedByBurn(version), ParseOp(op), path).value_or(Warning()).message;
  };
  using testing::HasSubstr;
  EXPECT_THAT(advice("max_pool2d { kernel_size: 2 }", "0.17.1"), HasSubstr("`strides`"));
  EXPECT_THAT(advice("avg_pool1d { kernel_size: 2 }", "0.17.1"), HasSubstr("`stride`"));
  EXPECT_EQ(advice("max_pool2d { kernel_size: 2 }", "0.18.0"), "");
  EXPECT_EQ(advice("max_pool2d { kernel_size: 1 }", "0.17.1"), "");
  EXPECT_EQ(advice("max_pool2d { kernel_size: 2 strides: 2 }", "0.17.1"), "");
  for (const char* op :
       {"conv1d { padding_same: true stride: 2 }", "conv2d { padding_same: true stride: [1, 2] }",
        "avg_pool2d { kernel_size: 3 padding_same: true strides: 2 }",
        "max_pool1d { kernel_size: 3 padding_same: true }"}) {
    EXPECT_THAT(advice(op, "0.20.1"), HasSubstr("in spite of a stride")) << op;
    EXPECT_EQ(advice(op, "0.21.0-pre.1"), "") << op;
  }
  EXPECT_THAT(advice("conv1d { padding_same: true }", "0.15.0", "even"), HasSubstr("even kernel"));
  EXPECT_EQ(advice("conv1d { padding_same: true }", "0.15.0", "odd"), "");
  EXPECT_EQ(advice("conv1d { stride: 2 }", "0.15.0", "even"), "");
}

TEST(OldBurnTest, ChangedDefaultIsRefusedOnlyWhenStrict) {
  const v1::Manifest manifest = Must(ParseManifest(R"(format: 1 output { name: "y" }
      input { name: "x" dtype: FP32 shape: [1, 1, 4] }
      node { op { max_pool1d { kernel_size: 2 } } })"));
  const Record record = SavedByBurn("0.17.1");
  std::vector<Warning> warnings;
  EXPECT_THAT(BuildGraph(manifest, {}, &record, {.strict = true}, warnings).status(),
              IsInvalid("write `stride` out"));
  const Graph graph = Must(BuildGraph(manifest, {}, &record, {}, warnings));
  EXPECT_EQ(graph.values.back().sizes, Shape({1, 1, 2}));
  EXPECT_EQ(warnings.at(0).kind, "old_record");
}

}  // namespace
}  // namespace kiln::test
