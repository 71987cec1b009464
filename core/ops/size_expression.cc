#include "core/ops/size_expression.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

constexpr size_t kLongestExpression = 4096;
constexpr int kDeepestExpression = 64;
constexpr int64_t kLargestSize = int64_t{1} << 48;

// Each of its Read functions returns false at the first character that does not fit.
class SizeParser {
 public:
  explicit SizeParser(std::string_view text) : text_(text), rest_(text) {}

  absl::StatusOr<SizeTerms> Parse() && {
    if (ReadSum(0) && SkipSpace().empty()) return std::move(terms_);
    return Invalid(
        Quoted(text_), " is not a size expression: ",
        rest_.empty() ? "it ends too soon" : "it cannot be read from " + Quoted(rest_) + " on");
  }

 private:
  std::string_view SkipSpace() { return rest_ = absl::StripLeadingAsciiWhitespace(rest_); }

  bool Take(std::string_view symbol) {
    SkipSpace();
    return absl::ConsumePrefix(&rest_, symbol);
  }

  bool Emit(SizeOperator operation) {
    terms_.push_back({.operation = operation});
    return true;
  }

  // Letters, digits and underscores.
  std::string_view PeekWord() {
    SkipSpace();
    const auto* end =
        std::ranges::find_if(rest_, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; });
    return rest_.substr(0, end - rest_.begin());
  }

  bool ReadNumber(int64_t& number) {
    const std::string_view word = PeekWord();
    return absl::SimpleAtoi(word, &number) && Take(word);
  }

  bool ReadSum(int depth) {
    for (bool fits = ReadProduct(depth); fits;) {
      if (Take("+")) {
        fits = ReadProduct(depth) && Emit(SizeOperator::kAdd);
      } else if (Take("-")) {
        fits = ReadProduct(depth) && Emit(SizeOperator::kSubtract);
      } else {
        return true;
      }
    }
    return false;
  }

  bool ReadProduct(int depth) {
    for (bool fits = ReadFactor(depth); fits;) {
      if (Take("*")) {
        fits = ReadFactor(depth) && Emit(SizeOperator::kMultiply);
      } else if (Take("/")) {
        fits = ReadFactor(depth) && Emit(SizeOperator::kDivide);
      } else if (Take("%")) {
        fits = ReadFactor(depth) && Emit(SizeOperator::kModulo);
      } else {
        return true;
      }
    }
    return false;
  }

  bool ReadFactor(int depth) {
    if (++depth > kDeepestExpression) return false;
    if (Take("(")) return ReadSum(depth) && Take(")");
    if (Take("-")) {
      terms_.emplace_back();
      return ReadFactor(depth) && Emit(SizeOperator::kSubtract);
    }
    const std::string_view word = PeekWord();
    if (word.empty()) return false;
    if (absl::ascii_isdigit(word[0])) return ReadNumber(terms_.emplace_back().number);
    Take(word);
    if ((word == "min" || word == "max") && Take("(")) {
      return ReadSum(depth) && Take(",") && ReadSum(depth) && Take(")") &&
             Emit(word == "min" ? SizeOperator::kMin : SizeOperator::kMax);
    }
    SizeReference reference = {word, std::nullopt, word};
    if (Take("[")) {
      const bool negative = Take("-");
      int64_t axis = 0;
      if (!ReadNumber(axis) || !Take("]")) return false;
      reference.axis = negative ? -axis : axis;
      reference.text = {word.begin(), rest_.begin()};
    }
    terms_.push_back({.reference = reference});
    return true;
  }

  const std::string_view text_;
  std::string_view rest_;
  SizeTerms terms_;
};

absl::StatusOr<int64_t> ReferredSize(const SizeReference& reference, const NamedSpecs& tensors) {
  if (!reference.axis) {
    return Invalid(Quoted(reference.name), " can name an axis only in a manifest; name an input's ",
                   "axis, as in x[0]");
  }
  const TensorSpec* spec = tensors.Find(reference.name);
  if (spec == nullptr) return Invalid("it has no input ", Quoted(reference.name));
  if (*reference.axis < -spec->rank() || *reference.axis >= spec->rank()) {
    return Invalid(reference.name, " ", FormatShape(spec->shape), " has no axis ", *reference.axis);
  }
  return spec->shape[AxisAt(*reference.axis, spec->rank())];
}

absl::StatusOr<std::optional<int64_t>> EvaluateText(std::string_view text,
                                                    const NamedSpecs& tensors) {
  ABSL_ASSIGN_OR_RETURN(const SizeTerms terms, ParseSizeExpression(text));
  absl::InlinedVector<int64_t, 4> stack;
  bool known = true;
  for (const SizeTerm& term : terms) {
    if (term.reference) {
      ABSL_ASSIGN_OR_RETURN(stack.emplace_back(), ReferredSize(*term.reference, tensors));
      known = known && stack.back() != kUnknownSize;
    } else if (!term.operation) {
      stack.push_back(term.number);
    } else {
      const int64_t right = stack.back();
      stack.pop_back();
      const std::optional<int64_t> result = ApplyOperator(*term.operation, stack.back(), right);
      if (known && !result) {
        return Invalid(Quoted(text), right == 0 ? " divides by 0" : " overflows");
      }
      stack.back() = result.value_or(0);
    }
  }
  return known ? std::optional(stack.back()) : std::nullopt;
}

}  // namespace

std::optional<int64_t> ApplyOperator(SizeOperator operation, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (operation) {
    case SizeOperator::kAdd:
      return __builtin_add_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case SizeOperator::kSubtract:
      return __builtin_sub_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case SizeOperator::kMultiply:
      return __builtin_mul_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case SizeOperator::kMin:
      return std::min(a, b);
    case SizeOperator::kMax:
      return std::max(a, b);
    case SizeOperator::kDivide:
    case SizeOperator::kModulo:
      break;
  }
  if (b == 0 || (b == -1 && a == std::numeric_limits<int64_t>::min())) return std::nullopt;
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  if (operation == SizeOperator::kDivide) return a / b - (rounded_up ? 1 : 0);
  return a % b + (rounded_up ? b : 0);
}

absl::StatusOr<SizeTerms> ParseSizeExpression(std::string_view text) {
  if (text.size() <= kLongestExpression) return SizeParser(text).Parse();
  return Invalid("a size expression may have at most ", kLongestExpression,
                 " characters, but one has ", text.size());
}

std::optional<int64_t> SizeLiteral(std::string_view text) {
  int64_t number = 0;
  return absl::SimpleAtoi(text, &number) ? std::optional(number) : std::nullopt;
}

absl::StatusOr<std::optional<int64_t>> EvaluateNumber(std::string_view name, std::string_view text,
                                                      const NamedSpecs& tensors) {
  if (const std::optional<int64_t> number = SizeLiteral(text)) return number;
  absl::StatusOr<std::optional<int64_t>> number = EvaluateText(text, tensors);
  if (!number.ok()) return About(name, number.status());
  return number;
}

absl::StatusOr<int64_t> EvaluateSize(std::string_view name, std::string_view text,
                                     const NamedSpecs& tensors) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<int64_t> size, EvaluateNumber(name, text, tensors));
  if (!size) return kUnknownSize;
  if (*size >= 0 && *size <= kLargestSize) return *size;
  return Invalid(name, " has the value ", *size, ", but must be from 0 to ", kLargestSize);
}

std::string CountExpression(std::string_view start, std::string_view end, int64_t step) {
  return absl::StrCat("((", end, ") - (", start, ") + ", step - 1, ") / ", step);
}

NamedSpecs SpecsOf(const NamedTensors& tensors) {
  NamedSpecs specs;
  for (const auto& [name, tensor] : tensors) specs.Add(name, tensor.spec());
  return specs;
}

Ports WithSizePorts(Ports ports) {
  for (const std::string_view name : kSizePorts) ports.push_back({.name = name, .optional = true});
  return ports;
}

}  // namespace kiln
