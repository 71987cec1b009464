// The activations against their formulas in float64.

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "tests/core/ops/array/reference.h"

namespace kiln::test {
namespace {

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

constexpr struct {
  const char* op;
  double (*formula)(double);
} kActivations[] = {
    {"relu {}", [](double x) { return x < 0 ? 0 : x; }},
    {"leaky_relu {}", [](double x) { return x < 0 ? 0.01 * x : x; }},
    {"leaky_relu { negative_slope: -2 }", [](double x) { return x < 0 ? -2 * x : x; }},
    {"gelu {}", [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }},
    {"gelu { approximate: true }",
     [](double x) {
       return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
     }},
    {"silu {}", [](double x) { return x * Logistic(x); }},
    {"tanh {}", [](double x) { return std::tanh(x); }},
    {"sigmoid {}", Logistic},
};

TEST(ActivationTest, FollowsItsFormulaAtAnyLengthInAnyType) {
  for (const DType dtype : kFloatTypes) {
    // Around a vector, and around a block of half floats. The last is divided between threads.
    for (const int64_t length : {0, 1, 15, 16, 17, 2049, 70001}) {
      const Tensor x = RandomTensor(dtype, {length}, 1, 0, 3);
      for (const auto& [op, formula] : kActivations) {
        std::vector<double> expected = Doubles(x);
        std::ranges::transform(expected, expected.begin(), formula);
        ExpectOutput(op, {{"x", x}}, x.spec(), expected, ToleranceOf(dtype));
      }
    }
  }
}

TEST(ActivationTest, FollowsItsFormulaAtTheEndsOfTheRange) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (const double value : {std::nan(""), kInfinity, -kInfinity, 1e30, -1e30, 100.0, 1e-30, 0.0}) {
    const Tensor x = MakeTensor(DType::kFp32, {1}, {value});
    for (const auto& [op, formula] : kActivations) {
      ExpectOutput(op, {{"x", x}}, x.spec(), {formula(Doubles(x)[0])}, 2e-6);
    }
  }
}

}  // namespace
}  // namespace kiln::test
