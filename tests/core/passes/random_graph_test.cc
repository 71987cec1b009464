// Seeded random graphs, against themselves without the passes and without their companions.

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kiln/v1/models.pb.h"
#include "tests/support/sketch.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

constexpr int64_t kLength = 6;
// The first sequence has at most so many tokens, and begins with one.
constexpr int64_t kShortLength = 4;

class RandomGraph : public Sketch {
 public:
  explicit RandomGraph(uint32_t seed) : random_(seed) {
    sequences_ = Chance(2);
    if (sequences_) {
      AddMask();
      values_ = {Input({3, kLength, 4}, Chance(6) ? "batch ? 4" : "batch length 4")};
    } else if (Chance(2)) {
      values_ = {Input({3, 4, 9}, Chance(2) ? "batch 4 length" : "batch 4 9")};
    } else {
      values_ = {Input({3, 4, 7, 6}, Chance(2) ? "batch 4 height width" : "batch 4 7 6")};
    }
    if (Chance(6)) {
      // It broadcasts, though no declared size says so.
      Shape one = shape(values_[0]);
      one[0] = 1;
      values_.insert(values_.begin(), Input(one, one.size() == 3 ? "? ? ?" : "? ? ? ?"));
    }
    for (const size_t count = values_.size() + 3 + Below(10); values_.size() < count;) {
      if (const auto added = Propose(); added.ok()) values_.push_back(*added);
    }
    const auto pooled = sequences_ && !Chance(4) ? Pool(values_.back()) : values_.back();
    Output(pooled.value_or(values_.back()));
    if (Chance(4)) Output(Pick(values_));
  }

 private:
  using Added = absl::StatusOr<std::string>;

  int64_t Below(size_t bound) { return static_cast<int64_t>(random_() % bound); }
  bool Chance(int one_in) { return Below(one_in) == 0; }
  std::string Pick(const std::vector<std::string>& choices) {
    return choices[Below(choices.size())];
  }
  // Sometimes counted from the end.
  int64_t Axis(const Shape& shape) { return Below(shape.size()) - (Chance(2) ? shape.size() : 0); }

  void AddMask() {
    mask_port_ = Pick({"mask_pad", "mask_keep"});
    std::vector<double> marks;
    for (int64_t row = 0; row < 3; ++row) {
      const int64_t tokens = row == 0 ? 1 + Below(kShortLength) : Below(kLength + 1);
      const bool holes = row > 0 && Chance(3);
      for (int64_t i = 0; i < kLength; ++i) {
        const bool token = i < tokens && !(holes && Chance(2));
        marks.push_back(token == (mask_port_ == "mask_keep") ? 1 : 0);
      }
    }
    mask_ = Input(MakeTensor(DType::kInt32, {3, kLength}, marks), "batch length");
  }

  Added Pool(const std::string& x) {
    if (Chance(2)) return TryAdd("slice { dim: 1 end: 1 }", {{"x", x}});
    return TryAdd(Pick({"mean_dim", "max_dim", "first_dim"}) + " { dim: 1 }",
                  {{"x", x}, {mask_port_, mask_}});
  }

  Added Propose() {
    const std::string x = Chance(6) ? Pick(values_) : values_.back();
    const int64_t kind = Below(12);
    if (kind < 2) return sequences_ ? Attention(x) : Convolution(x);
    if (kind < 4) return sequences_ != Chance(5) ? Linear(x) : Convolution(x);
    if (kind < 6) {
      return TryAdd(Pick({"relu {}", "leaky_relu { negative_slope: 0.2 }", "gelu {}", "silu {}",
                          "gelu { approximate: true }", "tanh {}", "sigmoid {}"}),
                    {{"x", x}});
    }
    if (kind < 9) return Arithmetic(x);
    if (kind < 10) return Norm(x);
    return sequences_ && Chance(2) ? Linear(x) : Rearrangement(x);
  }

  Added Linear(const std::string& x) {
    const int64_t out = Chance(4) ? 2 : 4;
    const bool pytorch = Chance(2);
    Shapes weights = {{"weight", {shape(x).back(), out}}};
    if (pytorch) std::ranges::reverse(weights["weight"]);
    if (Chance(2)) weights["bias"] = {out};
    return TryAdd(pytorch ? "linear { layout: PYTORCH }" : "linear {}", {{"x", x}}, weights);
  }

  Added Attention(const std::string& x) {
    const int64_t width = shape(x).back();
    Shapes weights;
    for (const std::string part : {"query", "key", "value", "output"}) {
      weights[part + ".weight"] = {width, width};
      if (!Chance(4)) weights[part + ".bias"] = {width};
    }
    Wiring inputs = {{"x", x}};
    if (!Chance(6)) inputs[mask_port_] = mask_;
    if (Chance(6)) inputs["key"] = inputs["value"] = Pick(values_);
    return TryAdd(absl::StrCat("multi_head_attention { n_heads: 2 ",
                               Pick({"", "", "", "causal: true", "causal: true",
                                     "quiet_softmax: true", "min_float: -1"}),
                               "}"),
                  inputs, weights);
  }

  Added Convolution(const std::string& x) {
    if (shape(x).size() < 3) return Linear(x);
    const bool transposed = shape(x).size() == 3 && Chance(4);
    const int64_t groups = Chance(5) ? 2 : 1;
    const int64_t taps = 1 + Below(3);
    Shape weight(shape(x).size(), taps);
    weight[0] = transposed ? shape(x)[1] : 4;
    weight[1] = (transposed ? 4 : shape(x)[1]) / groups;
    Shapes weights = {{"weight", weight}};
    if (Chance(2)) weights["bias"] = {4};
    const int64_t stride = Chance(4) ? 2 : 1;
    const std::string padding =
        !transposed && Chance(3) ? "padding_same: true" : absl::StrCat("padding: ", taps / 2);
    return TryAdd(absl::StrCat(transposed ? "conv_transpose" : "conv", weight.size() - 2,
                               "d { groups: ", groups, " stride: ", stride, " ", padding, " }"),
                  {{"x", x}}, weights);
  }

  Added Arithmetic(const std::string& x) {
    const std::string reverse = Chance(4) ? "reverse: true }" : "}";
    if (!Chance(3)) {
      const std::string op = Pick({"add {", "add {", "add {", "sub {", "mul {"}) + reverse;
      return TryAdd(op, {{"x", x}, {"other", Pick(values_)}});
    }
    const std::string op = Chance(4) ? "div { " : Pick({"add { ", "sub { ", "mul { "});
    const std::string end = op == "div { " ? "}" : reverse;
    if (Chance(3)) return TryAdd(op + "scalar: 1.5 " + end, {{"x", x}});
    Shape weight(shape(x).begin() + Below(shape(x).size()), shape(x).end());
    for (int64_t& size : weight) size = size == 4 || Chance(5) ? size : 1;
    return TryAdd(op + end, {{"x", x}}, {{"weight", weight}});
  }

  Added Norm(const std::string& x) {
    if (Chance(sequences_ ? 2 : 5) || shape(x).size() < 2) {
      return TryAdd(Pick({"layer_norm", "rms_norm", "instance_norm"}) + " { epsilon: 0.1 }",
                    {{"x", x}});
    }
    const bool last = sequences_ != Chance(5);
    const Shape each = {last ? shape(x).back() : shape(x)[1]};
    return TryAdd(last ? "batch_norm { channels_last: true }" : "batch_norm {}", {{"x", x}},
                  {{"gamma", each}, {"beta", each}, {"running_mean", each}, {"running_var", each}});
  }

  Added Rearrangement(const std::string& x) {
    const std::string dim = absl::StrCat(" dim: ", Axis(shape(x)), " }");
    if (Chance(10)) return TryAdd("cat {" + dim, {{"x", x}, {"x1", Pick(values_)}});
    const std::string spatial =
        absl::StrCat(std::max<size_t>(shape(x).size(), 3) == 3 ? 1 : 2, "d");
    const std::string swap = absl::StrCat("transpose { dims: [", Axis(shape(x)), ", -1] }");
    // No op below leaves a scalar, or an empty tensor.
    const bool wide = shape(x).size() > 2;
    return TryAdd(
        Pick({swap, "transpose {}", "transpose {}", "softmax {" + dim,
              "l2_normalize { epsilon: 0.1" + dim, "slice { step: 2" + dim, "max_dim {" + dim,
              (wide ? "mean_dim { keep_dim: false" : "mean_dim {") + dim,
              "max_pool" + spatial + " { kernel_size: 2 }",
              "avg_pool" + spatial + " { kernel_size: 3 padding: 1 }",
              "adaptive_avg_pool" + spatial + " { output_size: 1 }", "flatten {}",
              "reshape { shape: [0, -1, 2] }", "reshape { shape: [-1, 0, 2] }",
              "reshape { shape: [0, 0, 2, -1] }", wide ? "squeeze {" + dim : "unsqueeze {" + dim}),
        {{"x", x}});
  }

  std::mt19937 random_;
  bool sequences_;
  std::string mask_;
  std::string mask_port_;
  std::vector<std::string> values_;
};

// The first sample, shortened if it can be.
Tensor FirstSample(OpRunner& runner, Tensor tensor, const Batching::Axes& axes) {
  const auto cut = [&](int dim, int64_t end) {
    const std::string op = absl::StrCat("slice { dim: ", dim, " end: ", end, " }");
    tensor = Must(runner.Run(op, {{"x", tensor}})).at("y");
  };
  cut(axes.batch, 1);
  if (axes.length) cut(*axes.length, kShortLength);
  return tensor;
}

constexpr uint32_t kSeeds = 600;

TEST(RandomGraphTest, PassesChangeNoResult) {
  std::map<std::string, int> seen;
  for (uint32_t seed = 0; seed < kSeeds; ++seed) {
    RandomGraph sketch(seed);
    SCOPED_TRACE(absl::StrCat("seed ", seed, "\n", sketch.text()));
    const auto planned = sketch.MakeGraph(/*passes=*/true);
    ASSERT_TRUE(Agree(sketch.Run(*planned, sketch.request()),
                      sketch.Run(*sketch.MakeGraph(/*passes=*/false), sketch.request())));
    v1::DescribeResponse description;
    planned->DescribeSteps(description);
    for (const v1::PlanStep& step : description.steps()) {
      for (const std::string& note : step.notes()) ++seen[note];
    }
  }
  for (const char* note :
       {"batch_norm folded", "add folded", "mul folded", "residual fused", "relu fused",
        "relu fused before", "query, key and value merged", "channels-last",
        "two transposes in one", "no padding", "no copy", "one position"}) {
    EXPECT_GE(seen[note], 3) << note;
  }
}

TEST(RandomGraphTest, WhatMayBeBatchedDoesNotDependOnItsCompanions) {
  int batched = 0;
  int padded = 0;
  for (uint32_t seed = kSeeds; seed < 2 * kSeeds; ++seed) {
    RandomGraph sketch(seed);
    SCOPED_TRACE(absl::StrCat("seed ", seed, "\n", sketch.text()));
    const auto graph = sketch.MakeGraph(/*passes=*/true);
    if (!graph->batching()) continue;
    const Batching& batching = *graph->batching();
    ++batched;
    padded += batching.inputs[0].length ? 1 : 0;
    NamedTensors alone;
    for (const auto& [name, tensor] : sketch.request()) {
      alone.Add(name, FirstSample(sketch.runner, tensor, batching.inputs[alone.size()]));
    }
    std::vector<Tensor> together;
    for (const Tensor& output : sketch.Run(*graph, sketch.request())) {
      together.push_back(FirstSample(sketch.runner, output, batching.outputs[together.size()]));
    }
    ASSERT_TRUE(Agree(together, sketch.Run(*graph, alone)));
  }
  EXPECT_GE(batched, kSeeds / 3);
  EXPECT_GE(padded, kSeeds / 30);
}

}  // namespace
}  // namespace kiln::test
