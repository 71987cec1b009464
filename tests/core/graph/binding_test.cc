#include "core/graph/binding.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/record/builder.h"
#include "kiln/v1/op.pb.h"
#include "tests/support/models.h"

namespace kiln::test {
namespace {

using enum absl::StatusCode;

// Each tensor holds its own position.
Record Numbered(const std::vector<std::string>& paths,
                RecordFormat format = RecordFormat::kSafetensors) {
  RecordBuilder builder({});
  builder.encoding().format = format;
  for (double position = 0; const std::string& path : paths) {
    EXPECT_THAT(builder.Add({path, Filled(position++)}), IsOk());
  }
  return Must(std::move(builder).FinishFromPaths());
}

// "gamma=0 beta=1 ", with the position of each port's tensor.
absl::StatusOr<std::string> Bind(std::string_view op, const Record& record, std::string_view path) {
  const absl::StatusOr<NamedTensors> weights = FindWeights(ParseOp(op), record, path);
  if (!weights.ok()) return weights.status();
  std::string text;
  for (const auto& [name, tensor] : *weights) {
    absl::StrAppend(&text, name, "=", Doubles(tensor)[0], " ");
  }
  return text;
}

TEST(BindingTest, WeightsAreFoundByBurnsNamesOrPyTorchs) {
  const Record record = Numbered({"a.gamma", "a.beta", "ab.weight", "ab.bias"});
  EXPECT_EQ(Must(Bind("layer_norm {}", record, "a")), "gamma=0 beta=1 ");
  EXPECT_EQ(Must(Bind("layer_norm {}", record, "ab")), "gamma=2 beta=3 ");
  EXPECT_EQ(Must(Bind("layer_norm {}", Numbered({"gamma"}), ".")), "gamma=0 ");
}

TEST(BindingTest, FloatTensorThatTheOpWouldNotUseIsRefused) {
  const Record record = Numbered({"n.gamma", "n.beta", "bn.gamma", "bn.beta", "bn.running_mean"});
  EXPECT_THAT(Bind("layer_norm {}", record, "bn"), IsInvalid("layer_norm: ", "holds running_mean"));
  EXPECT_THAT(Bind("rms_norm {}", record, "n"), IsInvalid("holds beta", "its weights are gamma"));
  EXPECT_THAT(Bind("layer_norm { bias: false }", record, "n"), IsInvalid("holds beta"));
  EXPECT_THAT(Bind("layer_norm {}", record, "."), IsInvalid("holds n.gamma, n.beta"));
}

TEST(BindingTest, CounterIsPassedOverButIsNoModule) {
  const Tensor counter = MakeTensor(DType::kInt64, {}, {7});
  const Record record = Must(MakeRecord(
      {{"bn.weight", Filled(5)}, {"bn.num_batches_tracked", counter}, {"ids.count", counter}}));
  EXPECT_EQ(Must(Bind("batch_norm {}", record, "bn")), "gamma=5 ");
  EXPECT_THAT(Bind("batch_norm {}", record, "ids"), IsInvalid("only integer tensors"));
}

TEST(BindingTest, WeightUnderBothOfItsNamesIsRefused) {
  EXPECT_THAT(Bind("layer_norm {}", Numbered({"gamma", "weight"}), "."),
              IsInvalid("both gamma and weight"));
}

TEST(BindingTest, WrongPathIsAnsweredWithTheRightOnes) {
  const Record record = Numbered({"head.gamma", "layers.0.norm.gamma"});
  EXPECT_THAT(Bind("layer_norm {}", record, "layers.0.nrom"),
              Fails(kNotFound, "its modules are layers.0.norm, head"));
  EXPECT_THAT(Bind("layer_norm {}", record, "head.gamma"), IsInvalid("path is \"head\""));
  EXPECT_THAT(Bind("layer_norm {}", record, ""), IsInvalid("the root is \".\""));
}

TEST(BindingTest, NearestPathsComeFirstWhereverTheyDiffer) {
  const Record record = Numbered({"encoder.head.gamma", "bert.encoder.layer.0.norm.gamma"});
  EXPECT_THAT(Bind("layer_norm {}", record, "encoder.layer.0.norm"),
              Fails(kNotFound, "its modules are bert.encoder.layer.0.norm, encoder.head"));
}

TEST(BindingTest, OpWithOneWeightMayNameTheTensor) {
  const Record record = Numbered({"fc.weight", "fc.bias", "scale"});
  EXPECT_EQ(Must(Bind("mul {}", record, "scale")), "weight=2 ");
  EXPECT_EQ(Must(Bind("add {}", record, "fc.bias")), "weight=1 ");
  EXPECT_THAT(Bind("linear { layout: BURN }", record, "fc.weight"), IsInvalid("is a tensor"));
}

TEST(BindingTest, SafetensorsMustBeToldTheLayout) {
  const std::vector<std::string> paths = {"fc.weight", "fc.bias"};
  for (const char* op : {"linear {}", "lstm {}", "multi_head_attention {}"}) {
    EXPECT_THAT(Bind(op, Numbered(paths), "fc"), IsInvalid("layout: PYTORCH")) << op;
  }
  EXPECT_THAT(Bind("linear { layout: BURN }", Numbered(paths), "fc"), IsOk());
  EXPECT_THAT(Bind("linear {}", Numbered(paths, RecordFormat::kBurnpack), "fc"), IsOk());
}

TEST(BindingTest, EncoderTakesSixteenTensorsALayerByPosition) {
  std::vector<std::string> paths(33);
  for (size_t i = 0; i < paths.size(); ++i) paths[i] = absl::StrCat(i);
  const Record record = Numbered(paths, RecordFormat::kBincode);
  const auto bind = [&](std::string_view layers, std::string_view path) {
    return BindStack(ParseOp(absl::StrCat("transformer_encoder {", layers, "}")), record, path);
  };
  const std::vector<Binding> layers = Must(bind("n_layers: 2", "1"));
  ASSERT_EQ(layers.size(), 2);
  EXPECT_EQ(layers[0].at("mha.key.weight")->path, "3");
  EXPECT_EQ(layers[1].at("norm_2.beta")->path, "32");
  EXPECT_THAT(bind("", "1"), IsInvalid("n_layers must be given"));
  EXPECT_THAT(bind("n_layers: 9223372036854775807", "1"), IsInvalid("the record ends"));
}

TEST(BindingTest, OpWithoutWeightsTakesNoPath) {
  EXPECT_THAT(Bind("quantize {}", NormRecord(0), "norm"), IsInvalid("takes no weights"));
  EXPECT_THAT(Bind("layer_norm { affine: false }", NormRecord(0), "norm"),
              IsInvalid("takes no weights"));
}

TEST(BindingTest, ByPositionEveryWeightIsTakenUnlessTheOpLacksIt) {
  const Record record = Numbered({"0", "1", "2", "3"}, RecordFormat::kBincode);
  EXPECT_EQ(Must(Bind("layer_norm {}", record, "1")), "gamma=1 beta=2 ");
  EXPECT_EQ(Must(Bind("layer_norm { bias: false }", record, "3")), "gamma=3 ");
  EXPECT_EQ(Must(Bind("batch_norm {}", record, ".")),
            "gamma=0 beta=1 running_mean=2 running_var=3 ");
}

TEST(BindingTest, ByPositionTheTensorsMustComeOutEven) {
  const Record record = Numbered({"0", "1", "2"}, RecordFormat::kBincode);
  EXPECT_THAT(Bind("layer_norm {}", record, "2"), IsInvalid("ends before beta"));
  EXPECT_THAT(Bind("layer_norm {}", record, "."), IsInvalid("2 of the record's 3"));
  for (const char* path : {"3", "-1", "norm", "99999999999999999999"}) {
    EXPECT_THAT(Bind("layer_norm {}", record, path), Fails(kNotFound, "position", path));
  }
}

}  // namespace
}  // namespace kiln::test
