// Integer arithmetic on the sizes of an op's inputs, as in "(x[2] + 1) / 2". It reads only shapes,
// so a request is planned before anything runs.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "core/ops/op.h"

namespace kiln {

// kDivide rounds down, and kModulo has the sign of the divisor.
enum class SizeOperator : uint8_t { kAdd, kSubtract, kMultiply, kDivide, kModulo, kMin, kMax };

// Nullopt for an overflow or a division by 0.
std::optional<int64_t> ApplyOperator(SizeOperator operation, int64_t a, int64_t b);

// "x[2]", or a name without an axis. A graph replaces each of the latter as it is built.
struct SizeReference {
  std::string_view name;
  std::optional<int64_t> axis;
  // All of it, as a part of the expression's text.
  std::string_view text;
};

// An operator, a reference, or else a number.
struct SizeTerm {
  std::optional<SizeOperator> operation = std::nullopt;
  std::optional<SizeReference> reference = std::nullopt;
  int64_t number = 0;
};

// In postfix order, in which the references keep the order of the text. They borrow from it.
using SizeTerms = absl::InlinedVector<SizeTerm, 3>;

absl::StatusOr<SizeTerms> ParseSizeExpression(std::string_view text);

// The value of an expression that is just a number.
std::optional<int64_t> SizeLiteral(std::string_view text);

// The value of `text`, which is the attribute `name`. Nullopt if it reads a size that is unknown.
absl::StatusOr<std::optional<int64_t>> EvaluateNumber(std::string_view name, std::string_view text,
                                                      const NamedSpecs& tensors);

// The same for a size or a count, which is refused if it is negative or beyond any tensor's size.
// It may be kUnknownSize.
absl::StatusOr<int64_t> EvaluateSize(std::string_view name, std::string_view text,
                                     const NamedSpecs& tensors);

// EvaluateSize() of each of a repeated attribute.
template <typename Texts>
absl::StatusOr<Shape> EvaluateSizes(std::string_view name, const Texts& texts,
                                    const NamedSpecs& tensors) {
  Shape sizes;
  for (const std::string_view text : texts) {
    const absl::StatusOr<int64_t> size = EvaluateSize(name, text, tensors);
    if (!size.ok()) return size.status();
    sizes.push_back(*size);
  }
  return sizes;
}

// The expression for the number of steps from `start` to before `end`. `step` is positive.
std::string CountExpression(std::string_view start, std::string_view end, int64_t step);

// For a kernel, to evaluate again what `infer` has accepted.
NamedSpecs SpecsOf(const NamedTensors& tensors);

// The inputs of which an op reads only the shape.
inline constexpr std::string_view kSizePorts[] = {"like",  "like1", "like2", "like3",
                                                  "like4", "like5", "like6", "like7"};

inline bool IsSizePort(std::string_view port) { return port.starts_with(kSizePorts[0]); }

// `ports`, and then those.
Ports WithSizePorts(Ports ports);

inline Ports XAndSizePorts(const v1::Op& op) { return WithSizePorts(OnlyX(op)); }

}  // namespace kiln
