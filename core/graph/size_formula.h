// One size as a function of another.

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"

namespace kiln {

// A staircase that repeats: f(n + period) = f(n) + rise. Strides, paddings and reshapes make such
// functions of a size, however many of them follow one another. Immutable.
class SizeFormula {
 public:
  // Nothing if the period or the values are too large to work with.
  static std::optional<SizeFormula> Of(int64_t period, absl::FunctionRef<int64_t(int64_t)> f);
  static std::optional<SizeFormula> Constant(int64_t size);
  static SizeFormula Identity() { return {{0}, 1}; }

  int64_t operator()(int64_t n) const;
  int64_t period() const { return std::ssize(first_); }

  // `outer` of this.
  std::optional<SizeFormula> Then(const SizeFormula& outer) const;
  std::optional<SizeFormula> Plus(const SizeFormula& other) const;

  // An n from which on the value is at least `size`. Nothing for a constant.
  std::optional<int64_t> Reaches(int64_t size) const;

  // The values of n at which it meets `other`. Nothing if the two rise alike, in which case whether
  // they meet repeats with their periods.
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
