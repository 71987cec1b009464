#include "core/graph/size_algebra.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>

namespace kiln {
namespace {

// With every number below this, no form's arithmetic can overflow.
constexpr int64_t kLargestTerm = 1 << 24;
constexpr size_t kMostFactors = 16;

}  // namespace

SizeAlgebra::Quantity SizeAlgebra::Apply(SizeOperator operation, Quantity a, Quantity b) {
  if (const std::optional<Quantity> left = Cancel(operation, a, b)) return *left;
  if (const std::optional<Quantity> simple = Simplify(operation, a, b)) return *simple;
  const auto [entry, added] =
      other_symbols_.try_emplace(std::tuple(operation, a.value, a.is_symbol, b.value, b.is_symbol));
  if (added) others_[entry->second = NewSymbol()] = {operation, a, b};
  return {entry->second, true};
}

Volume SizeAlgebra::Factors(SizeList sizes) const {
  Shape factors;
  for (const int64_t size : sizes) {
    const auto product = products_.find(size);
    factors.push_back(product == products_.end() ? size : product->second.known);
    if (product == products_.end()) continue;
    factors.insert(factors.end(), product->second.symbols.begin(), product->second.symbols.end());
  }
  return Volume::Of(factors);
}

std::optional<SizeAlgebra::Quantity> SizeAlgebra::Simplify(SizeOperator operation, Quantity a,
                                                           Quantity b) {
  using enum SizeOperator;
  if (!a.is_symbol && !b.is_symbol) {
    const std::optional<int64_t> result = ApplyOperator(operation, a.value, b.value);
    return result ? std::optional(Quantity{*result}) : std::nullopt;
  }
  if (!a.is_symbol && (operation == kAdd || operation == kMultiply)) std::swap(a, b);
  if (!a.is_symbol || (!b.is_symbol && (b.value < -kLargestTerm || b.value > kLargestTerm))) {
    return std::nullopt;
  }
  const bool same = b.is_symbol && a.value == b.value;
  const bool b_is_size = b.is_symbol || b.value > 0;
  switch (operation) {
    case kAdd:
      if (same) return Simplify(kMultiply, a, {2});
      return b.is_symbol ? std::nullopt : Shifted(a.value, b.value, 1);
    case kSubtract:
      if (same) return Quantity{0};
      return b.is_symbol ? std::nullopt : Shifted(a.value, -b.value, 1);
    case kMultiply:
      return b_is_size ? OfVolume(Factors(Shape{a.value, b.value})) : std::nullopt;
    case kDivide:
      if (!b_is_size) return std::nullopt;
      if (const std::optional<Quantity> exact = ExactQuotient(a.value, b.value)) return exact;
      return b.is_symbol ? std::nullopt : Shifted(a.value, 0, b.value);
    case kMin:
    case kMax:
      return same ? std::optional(a) : std::nullopt;
    case kModulo:
      break;
  }
  return std::nullopt;
}

std::optional<SizeAlgebra::Quantity> SizeAlgebra::Cancel(SizeOperator operation, Quantity a,
                                                         Quantity b) const {
  using enum SizeOperator;
  const auto terms_of = [&](Quantity whole, SizeOperator wanted) {
    const auto found = whole.is_symbol ? others_.find(whole.value) : others_.end();
    if (found == others_.end() || std::get<0>(found->second) != wanted) {
      return std::optional<std::pair<Quantity, Quantity>>();
    }
    return std::optional(std::pair(std::get<1>(found->second), std::get<2>(found->second)));
  };
  if (operation == kAdd) {
    if (const auto terms = terms_of(a, kSubtract); terms && terms->second == b) return terms->first;
    if (const auto terms = terms_of(b, kSubtract); terms && terms->second == a) return terms->first;
  } else if (operation == kSubtract) {
    if (const auto terms = terms_of(b, kSubtract); terms && terms->first == a) return terms->second;
    if (const auto terms = terms_of(a, kAdd); terms && terms->first == b) return terms->second;
    if (const auto terms = terms_of(a, kAdd); terms && terms->second == b) return terms->first;
  }
  return std::nullopt;
}

std::optional<SizeAlgebra::Quantity> SizeAlgebra::Shifted(int64_t symbol, int64_t added,
                                                          int64_t divisor) {
  const auto found = quotients_.find(symbol);
  auto [base, offset, own] = found == quotients_.end() ? Quotient(symbol, 0, 1) : found->second;
  if (std::max(std::abs(offset), own) > kLargestTerm) return std::nullopt;
  const Quotient quotient(base, offset + added * own, own * divisor);
  if (quotient == Quotient(base, 0, 1)) return Quantity{base, true};
  const auto [entry, is_new] = quotient_symbols_.try_emplace(quotient);
  if (is_new) quotients_[entry->second = NewSymbol()] = quotient;
  return Quantity{entry->second, true};
}

std::optional<SizeAlgebra::Quantity> SizeAlgebra::ExactQuotient(int64_t symbol, int64_t divisor) {
  const Volume whole = Factors({&symbol, 1});
  const Volume part = Factors({&divisor, 1});
  if (whole.known % part.known != 0 || !std::ranges::includes(whole.symbols, part.symbols)) {
    return std::nullopt;
  }
  Volume rest = {.known = whole.known / part.known, .symbols = {}};
  std::ranges::set_difference(whole.symbols, part.symbols, std::back_inserter(rest.symbols));
  return OfVolume(rest);
}

std::optional<SizeAlgebra::Quantity> SizeAlgebra::OfVolume(const Volume& volume) {
  if (volume.known > kLargestTerm || volume.symbols.size() > kMostFactors) return std::nullopt;
  if (volume.symbols.empty()) return Quantity{static_cast<int64_t>(volume.known)};
  if (volume.known == 1 && volume.symbols.size() == 1) return Quantity{volume.symbols[0], true};
  const auto [entry, added] = product_symbols_.try_emplace(std::pair(volume.known, volume.symbols));
  if (added) products_[entry->second = NewSymbol()] = volume;
  return Quantity{entry->second, true};
}

}  // namespace kiln
