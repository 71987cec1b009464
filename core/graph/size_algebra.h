// Arithmetic on the symbols that stand for a graph's unknown sizes. Computing one size in two ways
// gives one symbol wherever the forms below show that the two agree, and otherwise two symbols.

#pragma once

#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/ops/axis_rule.h"
#include "core/ops/size_expression.h"

namespace kiln {

// Not thread-safe.
class SizeAlgebra {
 public:
  // Unlike a size, it may be negative, as a part of an expression may.
  struct Quantity {
    static Quantity OfSize(int64_t size) { return {size, size < 0}; }

    friend bool operator==(const Quantity&, const Quantity&) = default;

    int64_t value;
    bool is_symbol = false;
  };

  // A symbol of which nothing is known.
  int64_t NewSymbol() { return --latest_symbol_; }

  Quantity Apply(SizeOperator operation, Quantity a, Quantity b);

  // The product of `sizes`, in which no symbol is itself known to be a product.
  Volume Factors(SizeList sizes) const;

 private:
  // floor((symbol + offset) / divisor): the output size of any chain of convolutions has this form.
  using Quotient = std::tuple<int64_t, int64_t, int64_t>;

  std::optional<Quantity> Simplify(SizeOperator operation, Quantity a, Quantity b);
  // What is left where a term is added and taken away again, as in a - (a - b).
  std::optional<Quantity> Cancel(SizeOperator operation, Quantity a, Quantity b) const;
  // floor((symbol + added) / divisor).
  std::optional<Quantity> Shifted(int64_t symbol, int64_t added, int64_t divisor);
  std::optional<Quantity> ExactQuotient(int64_t symbol, int64_t divisor);
  std::optional<Quantity> OfVolume(const Volume& volume);

  int64_t latest_symbol_ = kUnknownSize;
  // Each form is mapped to its symbol, and back.
  absl::flat_hash_map<Quotient, int64_t> quotient_symbols_;
  absl::flat_hash_map<int64_t, Quotient> quotients_;
  absl::flat_hash_map<std::pair<uint64_t, Shape>, int64_t> product_symbols_;
  absl::flat_hash_map<int64_t, Volume> products_;
  absl::flat_hash_map<std::tuple<SizeOperator, int64_t, bool, int64_t, bool>, int64_t>
      other_symbols_;
  absl::flat_hash_map<int64_t, std::tuple<SizeOperator, Quantity, Quantity>> others_;
};

}  // namespace kiln
