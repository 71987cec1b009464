#include "core/ops/dense/lstm_weights.h"

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/dense/kernels.h"
#include "core/ops/simd/as_fp32.h"

namespace kiln::dense {
namespace {

// A panel has the gates in the order of Burn's fields.
constexpr std::array kGates = {"input_gate", "forget_gate", "output_gate", "cell_gate"};
// Where each lies in PyTorch's tensors.
constexpr std::array kStackedPlace = {0, 1, 3, 2};
constexpr int kAllGates = -1;

struct LstmTensor {
  std::string name;
  int direction;
  int gate;  // Or kAllGates, in one of PyTorch's.
  bool of_hidden;
  bool is_bias;

  bool stacked() const { return gate == kAllGates; }
};

std::vector<LstmTensor> ListLstmTensors(int directions) {
  std::vector<LstmTensor> tensors;
  for (int direction = 0; direction < directions; ++direction) {
    const char* prefix = direction == 0 ? "forward." : "reverse.";
    for (const int gate : {0, 1, 2, 3, kAllGates}) {
      for (const bool of_hidden : {false, true}) {
        for (const bool is_bias : {false, true}) {
          const char* kind = is_bias ? "bias" : "weight";
          tensors.push_back(
              {gate == kAllGates
                   ? absl::StrCat(kind, of_hidden ? "_hh_l0" : "_ih_l0",
                                  direction == 0 ? "" : "_reverse")
                   : absl::StrCat(directions == 2 ? prefix : "", kGates[gate],
                                  of_hidden ? ".hidden_transform." : ".input_transform.", kind),
               direction, gate, of_hidden, is_bias});
        }
      }
    }
  }
  return tensors;
}

// Every tensor that such an op could have. The first is Burn's first matrix.
std::span<const LstmTensor> LstmTensors(const LstmForm& form) {
  static const absl::NoDestructor<std::vector<LstmTensor>> one_way(ListLstmTensors(1));
  static const absl::NoDestructor<std::vector<LstmTensor>> both_ways(ListLstmTensors(2));
  return form.directions == 1 ? *one_way : *both_ways;
}

// As the first input matrix gives them.
absl::StatusOr<LstmSizes> LstmSizesOf(const LstmForm& form, const NamedSpecs& tensors) {
  const bool stacked = tensors.contains("weight_ih_l0");
  const std::string_view name =
      stacked ? std::string_view("weight_ih_l0") : std::string_view(LstmTensors(form)[0].name);
  if (!tensors.contains(name)) return Invalid(name, " is missing, and so is weight_ih_l0");
  const TensorSpec& spec = tensors.at(name);
  if (spec.rank() != 2 || std::ranges::count(spec.shape, 0) > 0) {
    return Invalid(name, " must be a matrix that is not empty, but is ", spec);
  }
  LstmSizes sizes = {spec.shape[form.pytorch ? 1 : 0], spec.shape[form.pytorch ? 0 : 1]};
  if (stacked && sizes.units != kUnknownSize) {
    if (sizes.units % 4 != 0)
      return Invalid(name, " must be [4 * d_hidden, d_input], but is ", spec);
    sizes.units /= 4;
  }
  return sizes;
}

Tensor Zeros(Shape shape) {
  Tensor tensor = Tensor::Allocate({DType::kFp32, std::move(shape)});
  std::ranges::fill(tensor.mutable_values<float>(), 0.0F);
  return tensor;
}

// Adds one gate's part of `tensor`, which begins at `values`, to `arranged`.
void ArrangeGate(const LstmForm& form, const LstmSizes& sizes, const LstmTensor& tensor, int gate,
                 const float* values, LstmWeights& arranged) {
  const int64_t panels = DivideUp(sizes.units, kVector);
  const int64_t depth = tensor.of_hidden ? sizes.units : sizes.inputs;
  float* to = MutableFloats(tensor.of_hidden ? arranged.hidden : arranged.input);
  for (int64_t unit = 0; unit < sizes.units; ++unit) {
    const int64_t panel = tensor.direction * panels + unit / kVector;
    const int64_t column = gate * kVector + unit % kVector;
    if (tensor.is_bias) {
      MutableFloats(arranged.bias)[panel * kPanel + column] += values[unit];
      continue;
    }
    for (int64_t k = 0; k < depth; ++k) {
      to[panel * kPanel * depth + (tensor.of_hidden ? k * kPanel + column : column * depth + k)] =
          values[form.pytorch ? unit * depth + k : k * sizes.units + unit];
    }
  }
}

}  // namespace

void AddLstmPorts(const LstmForm& form, Ports& ports) {
  for (const LstmTensor& tensor : LstmTensors(form)) {
    if ((tensor.is_bias && !form.bias) || (tensor.stacked() && !form.pytorch)) continue;
    ports.push_back({.name = tensor.name,
                     .optional = tensor.is_bias || form.pytorch,
                     .weight = true,
                     .by_position = !tensor.stacked()});
  }
}

absl::StatusOr<LstmSizes> CheckLstmWeights(const LstmForm& form, const NamedSpecs& tensors) {
  ABSL_ASSIGN_OR_RETURN(const LstmSizes sizes, LstmSizesOf(form, tensors));
  const bool stacked = tensors.contains("weight_ih_l0");
  for (const LstmTensor& tensor : LstmTensors(form)) {
    const bool given = tensors.contains(tensor.name);
    if (tensor.stacked() != stacked) {
      if (!given) continue;
      return Invalid(tensor.name, " is given, but the other weights have ",
                     stacked ? "PyTorch's" : "Burn's", " names");
    }
    if (!given && !tensor.is_bias) return Invalid(tensor.name, " is missing");
    Shape shape = {Times(sizes.units, stacked ? 4 : 1)};
    if (!tensor.is_bias) {
      shape.insert(form.pytorch ? shape.end() : shape.begin(),
                   tensor.of_hidden ? sizes.units : sizes.inputs);
    }
    ABSL_RETURN_IF_ERROR(CheckWeight(tensors, tensor.name, shape));
  }
  return sizes;
}

LstmWeights ArrangeLstmWeights(const LstmForm& form, const NamedTensors& weights) {
  NamedSpecs specs;
  for (const auto& [name, tensor] : weights) specs.Add(name, tensor.spec());
  const LstmSizes sizes = *LstmSizesOf(form, specs);
  const int64_t panels = DivideUp(sizes.units, kVector);
  const int64_t columns = form.directions * panels * kPanel;
  LstmWeights arranged = {Zeros({columns, sizes.inputs}), Zeros({columns}),
                          Zeros({form.directions, panels, sizes.units, kPanel})};
  for (const LstmTensor& tensor : LstmTensors(form)) {
    const Tensor* given = weights.Find(tensor.name);
    if (given == nullptr) continue;
    const Tensor wide = WeightAsFp32(*given);
    const float* values = wide.values<float>().data();
    if (!tensor.stacked()) {
      ArrangeGate(form, sizes, tensor, tensor.gate, values, arranged);
      continue;
    }
    for (int gate = 0; gate < 4; ++gate) {
      ArrangeGate(form, sizes, tensor, gate, values + kStackedPlace[gate] * (wide.elements() / 4),
                  arranged);
    }
  }
  return arranged;
}

}  // namespace kiln::dense
