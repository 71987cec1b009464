#include "tests/core/ops/norm/reference.h"

#include <algorithm>
#include <cmath>

#include "kiln/v1/op.pb.h"
#include "tests/support/ops.h"

namespace kiln::test {
namespace {

using Values = std::vector<double>;

// A norm for one shape of x. Its elements fall into sets, each with a mean and a variance.
struct Norm {
  Norm(std::string_view text, const Shape& x) : op(ParseOp(text)) {
    if (op.has_layer_norm()) Read(op.layer_norm());
    if (op.has_rms_norm()) Read(op.rms_norm());
    if (op.has_group_norm()) Read(op.group_norm());
    if (op.has_instance_norm()) Read(op.instance_norm());
    if (op.has_batch_norm()) Read(op.batch_norm());
    const bool rows = op.has_layer_norm() || op.has_rms_norm();
    const size_t axis = rows || op.batch_norm().channels_last() ? x.size() - 1 : 1;
    channels = x[axis];
    for (size_t i = axis + 1; i < x.size(); ++i) plane *= x[i];
    if (rows) {
      statistics.assign(x.begin(), x.end() - 1);
    } else if (op.has_batch_norm()) {
      statistics = {channels};
      if (!op.batch_norm().has_use_global_stats()) global = kind == v1::FORWARD_INFERENCE;
    } else {
      statistics = {x[0], op.has_group_norm() ? op.group_norm().num_groups() : channels};
    }
    sets = TensorSpec{.shape = statistics}.elements();
    set_size = TensorSpec{.shape = x}.elements() / std::max<int64_t>(sets, 1);
  }

  void Read(const auto& message) {
    if (message.has_epsilon()) epsilon = message.epsilon();
    kind = message.prop_kind();
    global = message.use_global_stats();
    if constexpr (requires { message.epsilon_outside_sqrt(); }) {
      outside = message.epsilon_outside_sqrt();
    }
  }

  int64_t Channel(int64_t i) const { return i / plane % channels; }
  int64_t Set(int64_t i) const { return op.has_batch_norm() ? Channel(i) : i / set_size; }

  // Each set's mean of `term(i)`.
  Values Means(const auto& term) const {
    Values means(sets);
    for (int64_t i = 0; i < sets * set_size; ++i) means[Set(i)] += term(i);
    for (double& mean : means) mean /= set_size;
    return means;
  }

  v1::Op op;
  double epsilon = 1e-5F;
  v1::PropKind kind = v1::FORWARD_INFERENCE;
  bool global = false;
  bool outside = false;
  Shape statistics;
  int64_t channels, sets, set_size;
  int64_t plane = 1;
};

Values ValuesOr(const NamedTensors& tensors, std::string_view name, const Values& fallback) {
  return tensors.contains(name) ? Doubles(tensors.at(name)) : fallback;
}

}  // namespace

Expected ReferenceNorm(std::string_view op, const NamedTensors& tensors) {
  const Norm norm(op, tensors.at("x").shape());
  const bool centered = !norm.op.has_rms_norm();
  const Values x = Doubles(tensors.at("x"));
  Values gamma = ValuesOr(tensors, "gamma", Values(norm.channels, 1));
  Values beta = ValuesOr(tensors, "beta", Values(norm.channels, 0));
  if (tensors.contains("scale_shift")) {
    gamma = Doubles(tensors.at("scale_shift"));
    beta.assign(gamma.begin() + norm.channels, gamma.end());
  }

  const bool running = norm.global && norm.op.has_batch_norm();
  const Values mean = ValuesOr(tensors, running ? "running_mean" : "mean",
                               norm.Means([&](int64_t i) { return centered ? x[i] : 0; }));
  const Values variance =
      ValuesOr(tensors, running ? "running_var" : "variance",
               norm.Means([&](int64_t i) { return std::pow(x[i] - mean[norm.Set(i)], 2); }));
  const auto divisor = [&](int64_t i) {
    const double v = variance[norm.Set(i)];
    return norm.outside ? std::sqrt(v) + norm.epsilon : std::sqrt(v + norm.epsilon);
  };
  Values h(x.size());
  for (size_t i = 0; i < x.size(); ++i) h[i] = (x[i] - mean[norm.Set(i)]) / divisor(i);

  Expected expected;
  if (norm.kind == v1::FORWARD_INFERENCE || norm.kind == v1::FORWARD_TRAINING) {
    Values& y = expected["y"] = h;
    for (size_t i = 0; i < x.size(); ++i) {
      y[i] = h[i] * gamma[norm.Channel(i)] + beta[norm.Channel(i)];
    }
    if (norm.kind == v1::FORWARD_INFERENCE) return expected;
    if (centered) expected["mean"] = mean;
    expected["variance"] = variance;
    return expected;
  }

  const Values dy = Doubles(tensors.at("diff_y"));
  const auto dh = [&](int64_t i) { return dy[i] * gamma[norm.Channel(i)]; };
  const Values via_mean = norm.Means([&](int64_t i) { return centered ? dh(i) : 0; });
  const Values via_variance = norm.Means([&](int64_t i) { return dh(i) * h[i]; });
  Values& dx = expected["diff_x"] = h;
  Values diff_gamma(norm.channels);
  Values diff_beta(norm.channels);
  for (size_t i = 0; i < x.size(); ++i) {
    // The divisor's derivative by x[i] is (x[i] - mean) / root, over the size of the set.
    const double root = norm.outside ? std::sqrt(variance[norm.Set(i)]) : divisor(i);
    const double via_statistics =
        via_mean[norm.Set(i)] + (x[i] - mean[norm.Set(i)]) / root * via_variance[norm.Set(i)];
    dx[i] = (dh(i) - (norm.global ? 0 : via_statistics)) / divisor(i);
    diff_gamma[norm.Channel(i)] += dy[i] * h[i];
    diff_beta[norm.Channel(i)] += dy[i];
  }
  if (norm.kind == v1::BACKWARD_DATA) return expected;
  if (tensors.contains("gamma")) expected["diff_gamma"] = diff_gamma;
  if (tensors.contains("beta")) expected["diff_beta"] = diff_beta;
  if (tensors.contains("scale_shift")) {
    Values& packed = expected["diff_scale_shift"] = diff_gamma;
    packed.insert(packed.end(), diff_beta.begin(), diff_beta.end());
  }
  return expected;
}

NormShapes ShapesFor(std::string_view op, const Shape& x) {
  const Norm norm(op, x);
  return {.weights = {norm.channels}, .statistics = norm.statistics};
}

testing::AssertionResult Agrees(const NamedTensors& actual, const Expected& expected,
                                double tolerance) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " outputs, not " << expected.size();
  }
  for (const auto& [name, values] : expected) {
    const Tensor* tensor = actual.Find(name);
    if (tensor == nullptr) return testing::AssertionFailure() << name << " is missing";
    double rounding = 0;
    if (tensor->dtype() == DType::kBf16) rounding = 0x1p-8;
    if (tensor->dtype() == DType::kFp16) rounding = 0x1p-11;
    if (auto close = IsClose(*tensor, values, tolerance + rounding); !close) {
      return close << ", in " << name;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace kiln::test
