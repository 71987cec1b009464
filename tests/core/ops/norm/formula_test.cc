// The norms on ordinary data: against PyTorch's autograd, and against the float64 reference.

#include <cstring>
#include <deque>
#include <initializer_list>
#include <random>
#include <sstream>
#include <string>
#include <thread>

#include "absl/strings/str_cat.h"
#include "core/ops/module.h"
#include "tests/core/ops/norm/reference.h"
#include "tests/support/files.h"
#include "tests/support/ops.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

struct Call {
  std::string op;
  NamedTensors tensors;
};

std::string Describe(const Call& call) {
  std::string text = call.op;
  for (const auto& [name, tensor] : call.tensors) {
    absl::StrAppend(&text, ", ", name, " ", tensor.spec());
  }
  return text;
}

// Draws calls of one op over shapes, types, kinds and flags.
class Calls {
 public:
  Calls(std::string_view name, uint32_t seed) : name_(name), random_(seed) {}

  Call Next() {
    const bool rms = name_ == "rms_norm";
    const bool batch = name_ == "batch_norm";
    const std::string kind =
        Pick({"FORWARD_INFERENCE", "FORWARD_TRAINING", "BACKWARD", "BACKWARD_DATA"});
    const bool backward = kind.starts_with("BACKWARD");
    const bool global = OneIn(3);
    const int affine = Pick({0, 1, 2, 2});  // How many of gamma and beta the op has.
    std::string attributes =
        absl::StrCat("prop_kind: ", kind, " use_global_stats: ", global ? "true" : "false",
                     Pick({"", " epsilon: 1e-12", " epsilon: 0.25"}),
                     affine ? "" : " affine: false", affine == 1 && !rms ? " bias: false" : "");
    if (!rms && !batch && OneIn(3)) {
      attributes += " epsilon_outside_sqrt: true";
    }
    const Shape shape = DrawShape(attributes);
    Call call = {absl::StrCat(name_, " { ", attributes, " }")};
    const auto [weights, statistics] = ShapesFor(call.op, shape);

    const DType dtype = Pick({DType::kFp32, DType::kFp32, DType::kBf16, DType::kFp16});
    const Tensor x = RandomTensor(dtype, shape, random_(), Pick({-1.0, 2.0}), Pick({0.5, 2.0}));
    call.tensors.Add("x", x);
    if (affine == 2 && !rms && !batch && OneIn(3)) {
      Add(call, "scale_shift", {2, weights[0]});
    } else {
      if (affine > 0 && (batch || !OneIn(4))) Add(call, "gamma", weights);
      if (affine == 2 && !rms && (batch || !OneIn(4))) Add(call, "beta", weights);
    }
    if (batch && (global || OneIn(2))) {
      Add(call, "running_mean", weights);
      Add(call, "running_var", weights);
    }
    if (global ? !batch : backward && OneIn(2)) {
      if (!rms) Add(call, "mean", statistics);
      Add(call, "variance", statistics);
    }
    if (backward) {
      // It follows x, so that a lone channel's gradients are not sums that cancel.
      std::vector<double> dy = Doubles(x);
      for (double& value : dy) value += std::normal_distribution<double>()(random_);
      call.tensors.Add("diff_y", MakeTensor(dtype, shape, dy));
    }
    return call;
  }

  bool OneIn(int odds) { return random_() % odds == 0; }

 private:
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  int64_t Between(int64_t low, int64_t high) { return low + random_() % (high - low + 1); }

  // Statistics are over at least five elements: with fewer, the gradient is mostly cancellation.
  Shape DrawShape(std::string& attributes) {
    if (name_ == "layer_norm" || name_ == "rms_norm") {
      Shape shape(Between(0, 7), 1);
      if (!shape.empty()) shape.front() = Between(1, 3);
      if (!shape.empty()) shape.back() = Between(1, 13);
      shape.push_back(Pick({Between(5, 40), Between(5, 40), Between(41, 200), int64_t{256}}));
      return shape;
    }
    const int64_t groups = Between(1, 5);
    const int64_t channels = groups * Pick({1, 1, 2, 7, 16});
    if (name_ == "group_norm") absl::StrAppend(&attributes, " num_groups: ", groups);
    Shape shape = {Between(1, 3), channels, Between(5, 24)};
    if (OneIn(2)) shape.push_back(Between(1, 3));
    if (name_ == "batch_norm" && OneIn(4)) return {Between(5, 70), channels};
    if (name_ == "batch_norm" && OneIn(2)) {
      attributes += " channels_last: true";
      std::swap(shape[1], shape.back());
    }
    return shape;
  }

  // Positive values, in any float type.
  void Add(Call& call, std::string_view name, const Shape& shape) {
    const DType dtype =
        Pick({DType::kFp32, DType::kFp32, DType::kFp64, DType::kBf16, DType::kFp16});
    call.tensors.Add(name, RandomTensor(dtype, shape, random_(), 1.5, 0.2));
  }

  const std::string_view name_;
  std::mt19937 random_;
};

class EachNorm : public testing::TestWithParam<const char*> {};

TEST_P(EachNorm, AgreesWithTheReferenceOverShapesTypesAndFlags) {
  Calls calls(GetParam(), 1);
  OpRunner runner;
  for (int i = 0; i < 400; ++i) {
    const Call call = calls.Next();
    runner.in_place = calls.OneIn(2);
    ASSERT_TRUE(
        Agrees(Must(runner.Run(call.op, call.tensors)), ReferenceNorm(call.op, call.tensors)))
        << Describe(call) << (runner.in_place ? ", in place" : "");
  }
}

INSTANTIATE_TEST_SUITE_P(Norms, EachNorm,
                         testing::Values("layer_norm", "rms_norm", "group_norm", "instance_norm",
                                         "batch_norm"),
                         [](const auto& info) { return info.param; });

// The format is described in tests/oracles/make_norms.py.
TEST(Norms, AgreeWithPyTorchAndSoDoesTheReference) {
  std::istringstream file(ReadBytes(SourcePath("tests/data/norms/pytorch.txt")));
  std::deque<std::string> names;
  const auto read_tensors = [&] {
    NamedTensors tensors;
    int count = 0;
    for (file >> count; count > 0; --count) {
      size_t rank = 0;
      file >> names.emplace_back() >> rank;
      Shape shape(rank);
      for (int64_t& size : shape) file >> size;
      std::vector<double> values(TensorSpec{.shape = shape}.elements());
      for (double& value : values) file >> value;
      tensors.Add(names.back(), MakeTensor(DType::kFp32, shape, values));
    }
    return tensors;
  };
  OpRunner runner;
  int cases = 0;
  for (std::string op; std::getline(file >> std::ws, op); ++cases) {
    SCOPED_TRACE(op);
    const NamedTensors inputs = read_tensors();
    const NamedTensors theirs = read_tensors();
    const NamedTensors ours = Must(runner.Run(op, inputs));
    Expected expected;
    for (const auto& [name, tensor] : theirs) expected[std::string(name)] = Doubles(tensor);
    ASSERT_TRUE(Agrees(ours, expected));
    for (const auto& [name, tensor] : theirs)
      EXPECT_EQ(ours.at(name).spec(), tensor.spec()) << name;
    EXPECT_TRUE(Agrees(theirs, ReferenceNorm(op, inputs), 1e-6));
  }
  EXPECT_GE(cases, 30);
}

// Each x is large enough for two threads, and is cut into blocks or tiles with something left over.
TEST(Norms, DivideLargeWorkAndStayWithinTheScratchTheyOutline) {
  const std::pair<std::string, Shape> cases[] = {
      {"layer_norm {", {259, 771}},
      {"layer_norm {", {28'111, 7}},
      {"layer_norm {", {11, 18'001}},
      {"rms_norm {", {259, 771}},
      {"group_norm { num_groups: 3", {1, 9, 21'851}},
      {"group_norm { num_groups: 2", {3, 2'006, 33}},
      {"group_norm { num_groups: 7", {301, 21, 33}},
      {"instance_norm {", {3, 1'999, 33}},
      {"batch_norm { use_global_stats: false", {3, 7, 9'371}},
      {"batch_norm { use_global_stats: true", {3, 2'005, 33}},
      {"batch_norm { use_global_stats: false channels_last: true", {2'939, 67}},
      {"batch_norm { use_global_stats: true channels_last: true", {65'539, 3}},
  };
  bool half = false;
  for (const auto& [start, shape] : cases) {
    half = !half;
    for (const bool backward : {false, true}) {
      const std::string op =
          start + (backward ? " prop_kind: BACKWARD }" : " prop_kind: FORWARD_TRAINING }");
      const Shape weights = ShapesFor(op, shape).weights;
      const DType dtype = half == backward ? DType::kBf16 : DType::kFp32;
      Call call = {op, {{"x", RandomTensor(dtype, shape, 1, 1)}}};
      if (backward) call.tensors.Add("diff_y", RandomTensor(dtype, shape, 2));
      const auto module = Must(Module::Create(ParseOp(op)));
      for (const Port& port : module->ports()) {
        if (!port.weight || !port.by_position) continue;
        call.tensors.Add(port.name,
                         RandomTensor(DType::kFp32, weights, call.tensors.size(), 1, 0.1));
      }
      SCOPED_TRACE(Describe(call));
      OpRunner runner;
      runner.threads = 2;
      runner.in_place = true;
      EXPECT_TRUE(Agrees(Must(runner.Run(op, call.tensors)), ReferenceNorm(op, call.tensors)));

      NamedSpecs specs;
      for (const auto& [name, tensor] : call.tensors) specs.Add(name, tensor.spec());
      const Outline outline = Must(module->Infer(specs, {}));
      EXPECT_LE(runner.buffers.idle_bytes(),
                2 * outline.scratch_bytes_per_thread + outline.scratch_bytes);
    }
  }
}

TEST(Norms, GiveConcurrentCallersTheirOwnAnswers) {
  const char* const op = "layer_norm {}";
  const Tensor gamma = RandomTensor(DType::kFp32, {96}, 0);
  const auto module = Must(Module::Create(ParseOp(op), {{"gamma", gamma}}));
  OpRunner caches;
  std::vector<std::jthread> callers;
  for (uint32_t caller = 1; caller <= 6; ++caller) {
    callers.emplace_back([&, caller] {
      const Tensor x = RandomTensor(DType::kFp32, {64 + caller, 96}, caller);
      const Expected expected = ReferenceNorm(op, {{"x", x}, {"gamma", gamma}});
      NamedTensors outputs = {{"y", Tensor::Allocate(x.spec())}};
      for (int i = 0; i < 50; ++i) {
        Context context{caches.buffers, caches.primitives};
        ASSERT_THAT(module->Run({{"x", x}}, outputs, context), IsOk());
        ASSERT_TRUE(Agrees(outputs, expected));
      }
    });
  }
}

// With gamma, and with diff_y if the op is backward.
NamedTensors TensorsFor(const std::string& op, const Tensor& x) {
  NamedTensors tensors = {
      {"x", x}, {"gamma", RandomTensor(DType::kFp32, ShapesFor(op, x.shape()).weights, 2)}};
  if (op.starts_with("batch_norm")) tensors.Add("beta", tensors.at("gamma"));
  if (op.find("BACKWARD") != std::string::npos) {
    tensors.Add("diff_y", RandomTensor(DType::kFp32, x.shape(), 3));
  }
  return tensors;
}

testing::AssertionResult HaveSameBits(const NamedTensors& a, const NamedTensors& b) {
  for (const auto& [name, tensor] : a) {
    if (std::memcmp(tensor.buffer().get(), b.at(name).buffer().get(), tensor.bytes().size()) != 0) {
      return testing::AssertionFailure() << name << " differs";
    }
  }
  return testing::AssertionSuccess();
}

constexpr const char* kBothWays[] = {" prop_kind: FORWARD_TRAINING }", " prop_kind: BACKWARD }"};

// Rows are taken several at a time, in vectors of up to 16, and summed in runs of 4,096.
TEST(Norms, TakeEveryCountAndLengthOfRows) {
  OpRunner runner;
  for (const std::string start : {"layer_norm {", "rms_norm {"}) {
    for (const int64_t length : {7, 8, 9, 15, 16, 17, 31, 32, 33, 4'096, 4'097}) {
      for (int64_t rows = 1; rows <= 9; rows += length < 100 ? 1 : 4) {
        for (const char* end : kBothWays) {
          const std::string op = start + end;
          const Call call = {op, TensorsFor(op, RandomTensor(DType::kFp32, {rows, length}, 1, 1))};
          runner.in_place = rows % 2 == 1;
          ASSERT_TRUE(Agrees(Must(runner.Run(op, call.tensors)), ReferenceNorm(op, call.tensors)))
              << Describe(call);
        }
      }
    }
  }
}

TEST(Norms, GiveTheSameBitsOnAnyNumberOfThreads) {
  const std::pair<std::string, Shape> cases[] = {
      {"layer_norm {", {523, 771}},
      {"group_norm { num_groups: 7", {601, 21, 33}},
      {"batch_norm { use_global_stats: false", {3, 15, 9'371}},
      {"batch_norm { use_global_stats: false channels_last: true", {6'007, 67}},
  };
  for (const auto& [start, shape] : cases) {
    const Tensor x = RandomTensor(DType::kFp32, shape, 1, 2);
    for (const char* end : kBothWays) {
      const NamedTensors tensors = TensorsFor(start + end, x);
      OpRunner runner;
      runner.threads = 1;
      const NamedTensors alone = Must(runner.Run(start + end, tensors));
      for (const int threads : {2, 3}) {
        runner.threads = threads;
        EXPECT_TRUE(HaveSameBits(alone, Must(runner.Run(start + end, tensors)))) << start << end;
      }
    }
  }
}

// A result of 16 MiB is streamed past the caches, unless it lies over the input.
TEST(Norms, GiveALargeResultTheSameBitsInPlaceAndApart) {
  const Tensor data = RandomTensor(DType::kFp32, {4'099, 1'024}, 1);
  const std::pair<std::string, Shape> cases[] = {
      {"layer_norm {", {4'099, 1'024}},
      {"group_norm { num_groups: 2", {4'099, 4, 256}},
      {"batch_norm { use_global_stats: false channels_last: true", {4'099 * 32, 32}},
  };
  for (const auto& [start, shape] : cases) {
    const Tensor x({DType::kFp32, shape}, data.buffer());
    NamedTensors tensors = TensorsFor(start + "}", x);
    for (const char* end : kBothWays) {
      if (end == kBothWays[1]) tensors.Add("diff_y", x);
      OpRunner runner;
      runner.in_place = true;
      const NamedTensors in_place = Must(runner.Run(start + end, tensors));
      runner.in_place = false;
      EXPECT_TRUE(HaveSameBits(in_place, Must(runner.Run(start + end, tensors)))) << start << end;
    }
  }
}

TEST(Norms, ARowGivesTheSameBitsWhereverItIsInABatch) {
  Tensor x = RandomTensor(DType::kFp32, {31, 100}, 1, 1);
  for (float& value : x.mutable_values<float>().subspan(2'000, 100)) value += 10'000;
  const Tensor weight = RandomTensor(DType::kFp32, {100}, 2);
  const std::pair<const char*, NamedTensors> cases[] = {
      {"layer_norm {}", {}},
      {"layer_norm {}", {{"gamma", weight}}},
      {"layer_norm {}", {{"beta", weight}}},
      {"layer_norm {}", {{"gamma", weight}, {"beta", weight}}},
      {"rms_norm {}", {{"gamma", weight}}},
  };
  OpRunner runner;
  for (auto [op, tensors] : cases) {
    tensors.Add("x", x);
    const std::vector<double> together = Doubles(Must(runner.Run(op, tensors)).at("y"));
    for (int64_t start = 0; start < x.elements(); start += 100) {
      tensors.at("x") = Tensor::CopyOf(weight.spec(), &x.values<float>()[start]);
      ASSERT_TRUE(IsClose(Must(runner.Run(op, tensors)).at("y"), {&together[start], 100}, 0))
          << op << " with " << tensors.size() - 1 << " weights, row " << start / 100;
    }
  }
}

TEST(Norms, CompileNothing) {
  OpRunner runner;
  for (const char* op : {"layer_norm {}", "rms_norm {}", "instance_norm {}",
                         "batch_norm { affine: false use_global_stats: false }"}) {
    Must(runner.Run(op, {{"x", RandomTensor(DType::kFp32, {2, 16, 768}, 1)}}));
  }
  EXPECT_EQ(runner.primitives.bytes(), 0);
}

}  // namespace
}  // namespace kiln::test
