// The ops that promise TensorFlow's bits, against what tests/oracles/make_quantized.py recorded.

#include <zlib.h>

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/record/read.h"
#include "tests/core/ops/quantized/batch_norm_call.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::string_view kMode = "mode: TENSORFLOW";

// One of the oracle's files.
class Table {
 public:
  explicit Table(std::string_view name)
      : record_(Must(
            ReadRecord(SourcePath(absl::StrCat("tests/data/quantized/", name, ".safetensors"))))) {}

  int64_t rows() const { return Column("crc32").elements(); }

  std::vector<double> Cells(std::string_view name, int64_t row) const {
    const Tensor& column = Column(name);
    const int64_t count = column.elements() / rows();
    return Doubles(Copy(column, row * count, {column.dtype(), {count}}));
  }
  double Cell(std::string_view name, int64_t row) const { return Cells(name, row)[0]; }

  Tensor FromPool(int64_t start, TensorSpec spec) const {
    return Copy(Column("pool"), start, std::move(spec));
  }

 private:
  static Tensor Copy(const Tensor& from, int64_t start, TensorSpec spec) {
    return Tensor::CopyOf(std::move(spec), &from.bytes()[start * ElementSize(from.dtype())]);
  }
  const Tensor& Column(std::string_view name) const { return record_.Find(name)->tensor; }

  Record record_;
};

double Crc32(const Tensor& tensor) {
  return crc32(0, reinterpret_cast<const Bytef*>(tensor.bytes().data()), tensor.bytes().size());
}

TEST(TensorFlowMode, GivesTensorFlowsBits) {
  const Table table("batch_norm");
  ASSERT_EQ(table.rows(), 1000);
  OpRunner runner;
  int warned = 0;
  for (int64_t row = 0; row < table.rows(); ++row) {
    const std::vector<double> sizes = table.Cells("shape", row);
    const std::vector<double> ranges = table.Cells("ranges", row);
    BatchNormCall call(Shape(sizes.begin(), sizes.end()));
    call.epsilon = table.Cell("epsilon", row);
    call.scale = table.Cell("scale", row) != 0;
    int64_t start = table.Cell("start", row);
    for (auto end = ranges.begin(); Quantized* part : call.parts()) {
      part->codes = table.FromPool(start, part->codes.spec());
      part->min = *end++;
      part->max = *end++;
      start += part->codes.elements();
    }
    const Quantized result = Result(Must(call.Run(runner, kMode)));
    EXPECT_EQ(Crc32(result.codes), table.Cell("crc32", row)) << "case " << row;
    EXPECT_EQ(result.min, -1048576);
    EXPECT_EQ(result.max, 1048576);
    warned += runner.warnings.size();
  }
  EXPECT_GT(warned, 100) << "the cases no longer cover wrapping";
}

// So that a position in the tensor, and with it the thread and the kind of store, cannot matter.
TEST(TensorFlowMode, GivesEachRowOfALargeTensorWhatItGetsAlone) {
  for (const int64_t depth : {1, 3, 67, 256}) {
    const int64_t rows = 97;
    const int64_t copies = 5'000'000 / (rows * depth);
    BatchNormCall call({1, 1, rows, depth});
    OpRunner runner;
    const Tensor alone = Result(Must(call.Run(runner, kMode))).codes;
    ASSERT_TRUE(
        IsClose(MakeTensor(DType::kFp64, alone.shape(), Quantized{alone, -0x1p20, 0x1p20}.Values()),
                call.Exact(), 0.01));

    const Tensor piece = call.t.codes;
    call.t.codes = Tensor::Allocate({DType::kUint8, {copies, 1, rows, depth}});
    for (int64_t copy = 0; copy < copies; ++copy) {
      std::ranges::copy(piece.bytes(), &call.t.codes.mutable_bytes()[copy * rows * depth]);
    }
    for (runner.threads = 1; runner.threads <= 2; ++runner.threads) {
      const Tensor all = Result(Must(call.Run(runner, kMode))).codes;
      const size_t bytes = alone.bytes().size();
      for (int64_t copy = 0; copy < copies; ++copy) {
        ASSERT_EQ(std::memcmp(&all.bytes()[copy * bytes], alone.bytes().data(), bytes), 0)
            << "depth " << depth << ", copy " << copy;
      }
    }
  }
}

// Where codes and scales are whole numbers of 1/2048, the result is their truncated product. These
// lie on both sides of what a 16-bit multiplication can take.
TEST(TensorFlowMode, MultipliesExactlyAroundSixteenBits) {
  OpRunner runner;
  for (const int lowest : {-32769, -32768, -128, 32512, 32513}) {
    for (const int scale : {-32769, -32768, -1, 32767, 32768}) {
      BatchNormCall call({1, 1, 256, 1});
      for (int i = 0; uint8_t& code : call.t.codes.mutable_values<uint8_t>()) code = i++;
      call.t.min = lowest / 2048.0F;
      call.t.max = (lowest + 255) / 2048.0F;
      call.gamma.min = call.gamma.max = scale / 2048.0F;
      call.m.min = call.m.max = call.beta.min = call.beta.max = call.epsilon = 0;
      call.v.min = call.v.max = 1;
      // Around the largest offsets that fit beside such a product before it is shifted.
      for (const int offset : {0, 524'286, -524'286, 524'288, -600'000}) {
        call.beta.min = call.beta.max = offset / 2048.0F;
        std::vector<int32_t> expected(256);
        for (int i = 0; i < 256; ++i) expected[i] = (lowest + i) * scale / 2048 + offset;
        EXPECT_TRUE(std::ranges::equal(
            Result(Must(call.Run(runner, kMode))).codes.values<int32_t>(), expected))
            << lowest << " * " << scale << " + " << offset;
      }
    }
  }
}

TEST(TensorFlowMode, WarnsOnlyWhenTheDataWraps) {
  // A code stands for four times itself, and only the last channel has a scale as large as 1.
  BatchNormCall call({1, 1, 1000, 3});
  call.t.min = 0;
  call.t.max = 1020;
  call.m.min = call.m.max = call.beta.min = call.beta.max = call.epsilon = 0;
  call.v = {MakeTensor(DType::kUint8, {3}, {16, 16, 1}), 0, 255};
  call.scale = false;
  const auto codes = call.t.codes.mutable_values<uint8_t>();
  for (size_t i = 2; i < codes.size(); i += 3) codes[i] = 127;
  OpRunner runner;
  EXPECT_EQ(Doubles(Result(Must(call.Run(runner, kMode))).codes).back(), 508 * 2048);
  EXPECT_THAT(runner.warnings, IsEmpty());

  for (const size_t i : {2, 1502, 2999}) {
    codes[i] = 150;
    EXPECT_EQ(Doubles(Result(Must(call.Run(runner, kMode))).codes)[i], (600 - 1024) * 2048);
    ASSERT_EQ(runner.warnings.size(), 1);
    EXPECT_EQ(runner.warnings[0].kind, "wrapped");
    EXPECT_THAT(runner.warnings[0].message, AllOf(HasSubstr("channel 2"), HasSubstr("600 * 1")));
    codes[i] = 127;
  }
}

TEST(TensorFlowMode, WarnsOfAnOffsetBeyondItsRange) {
  BatchNormCall call({1, 1, 1, 2});
  call.beta.min = call.beta.max = 2e6;
  OpRunner runner;
  Must(call.Run(runner, kMode));
  EXPECT_THAT(runner.warnings, ElementsAre(testing::Field(&Warning::kind, "wrapped")));
}

TEST(Quantize, GivesTensorFlowsBits) {
  const Table table("quantize");
  ASSERT_EQ(table.rows(), 300);
  OpRunner runner;
  for (int64_t row = 0; row < table.rows(); ++row) {
    const int64_t count = table.Cell("count", row);
    Tensor x = table.FromPool(table.Cell("start", row), {DType::kFp32, {count}});
    const float factor = table.Cell("factor", row);
    for (float& value : x.mutable_values<float>()) value *= factor;

    NamedTensors tensors = {{"x", x}};
    std::string attributes = absl::StrCat("out_type: ", table.Cell("type", row));
    if (const float least = table.Cell("ensure_minimum_range", row); least != 0.01F) {
      absl::StrAppend(&attributes, " ensure_minimum_range: ", least);
    }
    const std::vector<double> range = table.Cells("range", row);
    const bool given = table.Cell("measured", row) == 0;
    if (given && row % 5 < 2) {
      absl::StrAppendFormat(&attributes, " min_range: %.9g max_range: %.9g", range[0], range[1]);
    } else if (given) {
      tensors.Add("x_min", Scalar(range[0]));
      tensors.Add("x_max", Scalar(range[1]));
    }
    const Quantized result = Result(Must(runner.Run("quantize {" + attributes + "}", tensors)));
    EXPECT_EQ(Crc32(result.codes), table.Cell("crc32", row)) << "case " << row;
    EXPECT_THAT(table.Cells("result_range", row), ElementsAre(result.min, result.max));
  }
}

TEST(Dequantize, GivesTensorFlowsBits) {
  const Table table("dequantize");
  ASSERT_EQ(table.rows(), 300);
  OpRunner runner;
  for (int64_t row = 0; row < table.rows(); ++row) {
    const DType type =
        std::array{DType::kInt32, DType::kUint8, DType::kInt8}[table.Cell("type", row) - 1];
    const int64_t count = table.Cell("count", row);
    const std::vector<double> range = table.Cells("range", row);
    const NamedTensors tensors = {{"x", table.FromPool(table.Cell("start", row), {type, {count}})},
                                  {"x_min", Scalar(range[0])},
                                  {"x_max", Scalar(range[1])}};
    EXPECT_EQ(Crc32(Must(runner.Run("dequantize {}", tensors)).at("y")), table.Cell("crc32", row))
        << "case " << row;
  }
}

}  // namespace
}  // namespace kiln::test
