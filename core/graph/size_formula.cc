#include "core/graph/size_formula.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace kiln {
namespace {

// With every value below this, the arithmetic of two formulas cannot overflow.
constexpr int64_t kLargestValue = 1 << 24;

}  // namespace

std::optional<SizeFormula> SizeFormula::Of(int64_t period, absl::FunctionRef<int64_t(int64_t)> f) {
  if (period > kLongestPeriod) return std::nullopt;
  std::vector<int64_t> values(period + 1);
  for (int64_t n = 0; n <= period; ++n) {
    values[n] = f(n);
    if (std::abs(values[n]) > kLargestValue) return std::nullopt;
  }
  const int64_t rise = values.back() - values.front();
  values.pop_back();
  return SizeFormula(std::move(values), rise);
}

std::optional<SizeFormula> SizeFormula::Constant(int64_t size) {
  return Of(1, [size](int64_t /*n*/) { return size; });
}

int64_t SizeFormula::operator()(int64_t n) const {
  const int64_t rest = (n % period() + period()) % period();
  return first_[rest] + (n - rest) / period() * rise_;
}

std::optional<SizeFormula> SizeFormula::Then(const SizeFormula& outer) const {
  return Of(period() * outer.period() / std::gcd(rise_, outer.period()),
            [&](int64_t n) { return outer((*this)(n)); });
}

std::optional<SizeFormula> SizeFormula::Plus(const SizeFormula& other) const {
  return Of(std::lcm(period(), other.period()), [&](int64_t n) { return (*this)(n) + other(n); });
}

std::optional<int64_t> SizeFormula::Reaches(int64_t size) const {
  if (rise_ <= 0) return std::nullopt;
  const int64_t missing = std::max<int64_t>(size - std::ranges::min(first_), 0);
  return (missing + rise_ - 1) / rise_ * period();
}

std::optional<std::vector<int64_t>> SizeFormula::Crossings(const SizeFormula& other) const {
  const int64_t both = std::lcm(period(), other.period());
  const int64_t gain = both / period() * rise_ - both / other.period() * other.rise_;
  if (gain == 0) return std::nullopt;
  std::vector<int64_t> crossings;
  for (int64_t n = 0; n < both; ++n) {
    const int64_t gap = other(n) - (*this)(n);
    if (gap % gain == 0 && gap / gain >= 0) crossings.push_back(n + gap / gain * both);
  }
  return crossings;
}

}  // namespace kiln
