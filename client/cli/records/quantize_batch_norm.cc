#include "client/cli/records/quantize_batch_norm.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"
#include "core/errors/suggest.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

// A BatchNorm's tensors, in Burn's order.
enum Field { kGamma, kBeta, kMean, kVariance, kFields };
constexpr std::array<std::string_view, kFields> kBurnNames = {"gamma", "beta", "running_mean",
                                                              "running_var"};
constexpr std::array<std::string_view, kFields> kPyTorchNames = {"weight", "bias", "running_mean",
                                                                 "running_var"};
constexpr double kLargestFloat = std::numeric_limits<float>::max();

using Fields = std::array<const Tensor*, kFields>;
using Values = std::vector<double>;

std::string Join(std::string_view path, std::string_view name) {
  return path == "." ? std::string(name) : absl::StrCat(path, ".", name);
}

absl::StatusOr<Fields> FindByPosition(const Record& record, std::string_view path) {
  const auto tensors = record.tensors();
  size_t first = 0;
  if (!absl::SimpleAtoi(path, &first) || first >= tensors.size() ||
      tensors.size() - first < kFields) {
    return absl::NotFoundError(
        absl::StrCat("the record has no names, so a path is the position of the first of a "
                     "BatchNorm's 4 tensors, among its ",
                     tensors.size()));
  }
  Fields fields;
  for (size_t i = 0; i < kFields; ++i) fields[i] = &tensors[first + i].tensor;
  return fields;
}

// Gamma and beta may be absent, as in PyTorch's BatchNorm with affine=False.
absl::StatusOr<Fields> FindByName(const Record& record, std::string_view path) {
  Fields fields = {};
  std::vector<std::string_view> unused;
  for (const RecordTensor* entry : record.Under(path)) {
    const std::string_view name = absl::StripPrefix(entry->path, Join(path, ""));
    size_t i = 0;
    while (i < kFields && name != kBurnNames[i] && name != kPyTorchNames[i]) ++i;
    if (i < kFields && fields[i] == nullptr) {
      fields[i] = &entry->tensor;
    } else if (IsFloat(entry->tensor.dtype())) {
      unused.push_back(name);
    }
  }
  if (fields[kMean] == nullptr || fields[kVariance] == nullptr) {
    const auto known = FindBatchNorms(record).value_or(std::vector<std::string>());
    const std::vector<std::string_view> paths(known.begin(), known.end());
    return absl::NotFoundError(
        absl::StrCat("it has no running_mean and running_var", Suggestion(path, paths),
                     "; the record's BatchNorm modules are ", ListNames(paths)));
  }
  if (!unused.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("it also holds ", ListNames(unused), ", which no BatchNorm does"));
  }
  return fields;
}

absl::StatusOr<Values> ReadField(const Fields& fields, Field field) {
  const Tensor& variance = *fields[kVariance];
  if (fields[field] == nullptr) return Values(variance.elements(), field == kGamma ? 1 : 0);
  const TensorSpec& spec = fields[field]->spec();
  if (!IsFloat(spec.dtype) || spec.rank() != 1 || spec.elements() == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(kBurnNames[field], " must be a vector of one or more floats, not ", spec));
  }
  if (spec.shape != variance.shape()) {
    return absl::InvalidArgumentError(
        absl::StrCat(kBurnNames[field], " is ", spec, ", but running_var is ", variance.spec()));
  }
  const Tensor wide = Convert(*fields[field], DType::kFp64);
  const std::span<const double> values = wide.values<double>();
  for (size_t channel = 0; channel < values.size(); ++channel) {
    const double value = values[channel];
    if (std::abs(value) <= kLargestFloat && (field != kVariance || value >= 0)) continue;
    return absl::InvalidArgumentError(absl::StrCat(kBurnNames[field], " is ", value, " in channel ",
                                                   channel, ", but must be finite in FP32",
                                                   field == kVariance ? " and not negative" : ""));
  }
  return Values(values.begin(), values.end());
}

// 256 evenly spaced levels that cover some values.
//
// TensorFlow's MIN_FIRST moves a range to a whole number of steps from 0, in FP32. This range is
// already aligned in that way, and its step has so few bits that FP32 holds every level exactly.
class Levels {
 public:
  explicit Levels(const Values& values) {
    const auto [low, high] = std::ranges::minmax(values);
    const double least = std::max({(high - low) / 254, -low * 0x1p-14, high * 0x1p-14, 0x1p-100});
    const double unit = std::ldexp(1, std::ilogb(least) - 7);
    step_ = std::ceil(least / unit) * unit;
    min_ = std::floor(low / step_) * step_;
  }

  double min() const { return min_; }
  double max() const { return min_ + 255 * step_; }
  double step() const { return step_; }

  // The number of the nearest level.
  double Index(double value) const { return std::round((value - min_) / step_); }
  double Nearest(double value) const { return min_ + Index(value) * step_; }

 private:
  double min_;
  double step_;
};

absl::Status AddWeight(const std::string& path, const Values& values, const Levels& levels,
                       DType type, std::vector<RecordTensor>& weights) {
  if (std::max(levels.max(), 0.0) - std::min(levels.min(), 0.0) > kLargestFloat) {
    return absl::InvalidArgumentError(
        absl::StrCat(Printable(path), " would need a range that FP32 cannot hold"));
  }
  Tensor codes = Tensor::Allocate({type, {std::ssize(values)}});
  const int lowest = type == DType::kInt8 ? -128 : 0;
  std::ranges::transform(values, codes.mutable_values<uint8_t>().begin(), [&](double value) {
    return static_cast<uint8_t>(static_cast<int>(levels.Index(value)) + lowest);
  });
  weights.push_back({path, std::move(codes)});
  const TensorSpec scalar;
  const auto add_end = [&](std::string_view suffix, float end) {
    weights.push_back({absl::StrCat(path, suffix), Tensor::CopyOf(scalar, &end)});
  };
  add_end("_min", levels.min());
  add_end("_max", levels.max());
  return absl::OkStatus();
}

absl::StatusOr<QuantizedModule> Quantize(const Record& record, std::string_view path, float epsilon,
                                         DType type) {
  ABSL_ASSIGN_OR_RETURN(const Fields fields,
                        (record.positional() ? FindByPosition : FindByName)(record, path));
  ABSL_ASSIGN_OR_RETURN(const Values variance, ReadField(fields, kVariance));
  ABSL_ASSIGN_OR_RETURN(const Values mean, ReadField(fields, kMean));
  ABSL_ASSIGN_OR_RETURN(const Values gamma, ReadField(fields, kGamma));
  ABSL_ASSIGN_OR_RETURN(const Values beta, ReadField(fields, kBeta));
  const size_t channels = variance.size();

  // What matters in a variance is its relative error, and one near 0 can be many times its nearest
  // level. So take the level that is nearest by ratio, and let gamma make up the difference.
  const Levels v_levels(variance);
  Values v(channels);
  Values new_gamma(channels);
  for (size_t c = 0; c < channels; ++c) {
    const double wanted = variance[c] + epsilon;
    const double below = std::floor(variance[c] / v_levels.step()) * v_levels.step();
    const double above = std::min(below + v_levels.step(), v_levels.max());
    v[c] = wanted / (below + epsilon) <= (above + epsilon) / wanted ? below : above;
    new_gamma[c] = gamma[c] * std::sqrt((v[c] + epsilon) / wanted);
  }
  const Levels gamma_levels(new_gamma);
  const auto scale = [&](size_t c) {
    return gamma_levels.Nearest(new_gamma[c]) / std::sqrt(v[c] + epsilon);
  };

  const Levels m_levels(mean);
  Values new_beta(channels);
  for (size_t c = 0; c < channels; ++c) {
    new_beta[c] = beta[c] - (mean[c] - m_levels.Nearest(mean[c])) * scale(c);
  }
  const Levels beta_levels(new_beta);

  QuantizedModule module;
  ABSL_RETURN_IF_ERROR(AddWeight(Join(path, "m"), mean, m_levels, type, module.weights));
  ABSL_RETURN_IF_ERROR(AddWeight(Join(path, "v"), v, v_levels, type, module.weights));
  ABSL_RETURN_IF_ERROR(AddWeight(Join(path, "beta"), new_beta, beta_levels, type, module.weights));
  ABSL_RETURN_IF_ERROR(
      AddWeight(Join(path, "gamma"), new_gamma, gamma_levels, type, module.weights));
  for (size_t c = 0; c < channels; ++c) {
    const double scale_error = scale(c) - gamma[c] / std::sqrt(variance[c] + epsilon);
    const double offset_error = beta_levels.Nearest(new_beta[c]) - new_beta[c];
    module.error = std::max(
        module.error, std::abs(offset_error) + std::abs(scale_error) * 3 * std::sqrt(variance[c]));
  }
  return module;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> FindBatchNorms(const Record& record) {
  if (record.positional()) {
    return absl::InvalidArgumentError(
        "the record has no names: give --module the position of a BatchNorm's first tensor, which "
        "kiln inspect suggests");
  }
  std::vector<std::string> paths;
  for (const RecordTensor& entry : record.tensors()) {
    std::string_view path = entry.path;
    if (path == kBurnNames[kVariance]) paths.emplace_back(".");
    if (absl::ConsumeSuffix(&path, ".running_var")) paths.emplace_back(path);
  }
  if (paths.empty()) return absl::NotFoundError("no module of the record has a running_var");
  return paths;
}

absl::StatusOr<QuantizedModule> QuantizeBatchNorm(const Record& record, std::string_view path,
                                                  float epsilon, DType type) {
  absl::StatusOr<QuantizedModule> module = Quantize(record, path, epsilon, type);
  if (!module.ok()) return About("module " + Quoted(path), module.status());
  return module;
}

}  // namespace kiln
