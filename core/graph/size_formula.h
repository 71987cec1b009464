// One size as a function of another.

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"

namespace kiln {

// A periodic step function: f(n + period) = f(n) + rise. Any chain of strides, paddings and
// reshapes turns a size into such a function. Immutable.
class SizeFormula {
 public:
  // Nothing if the period or the values are too large to work with.
  static std::optional<SizeFormula> Of(int64_t period, absl::FunctionRef<int64_t(int64_t)> f);
  static std::optional<SizeFormula> Constant(int64_t size);
  static SizeFormula Identity() { return {{0}, 1}; }

  int64_t operator()(int64_t n) const;
  int64_t period() const { return std::ssize(first_); }

  // The composition: outer(f(n)).
  std::optional<SizeFormula> Then(const SizeFormula& outer) const;
  std::optional<SizeFormula> Plus(const SizeFormula& other) const;

  // An n such that f(m) >= `size` for every m >= n. Nullopt if the function does not grow.
  std::optional<int64_t> Reaches(int64_t size) const;

  // The values of n at which this formula equals `other`. Nullopt if both grow at the same rate,
  // since their difference is then periodic.
  std::optional<std::vector<int64_t>> Crossings(const SizeFormula& other) const;

 private:
  SizeFormula(std::vector<int64_t> first, int64_t rise) : first_(std::move(first)), rise_(rise) {}

  // The values from 0 on, for one period.
  std::vector<int64_t> first_;
  int64_t rise_;
};

// No formula has a longer period.
inline constexpr int64_t kLongestPeriod = 1024;

}  // namespace kiln
