#include "core/ops/dense/recurrent_weights.h"

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/simd/as_fp32.h"
#include "core/ops/size_expression.h"

namespace kiln::dense {
namespace {

struct GateName {
  const char* burn;
  // Where the gate lies in PyTorch's tensors.
  int stacked_place;
};

// By Cell.
constexpr std::array<std::array<GateName, 4>, 3> kGateNames = {{
    {{{"gate", 0}}},
    {{{"update_gate", 1}, {"reset_gate", 0}, {"new_gate", 2}}},
    {{{"input_gate", 0}, {"forget_gate", 1}, {"output_gate", 3}, {"cell_gate", 2}}},
}};

const GateName& NameOfGate(Cell cell, int gate) { return kGateNames[static_cast<int>(cell)][gate]; }

struct RecurrentTensor {
  std::string name;
  int direction;
  // Not for a stacked tensor.
  int gate;
  // Whether it is one of PyTorch's, which hold every gate.
  bool stacked;
  bool of_hidden;
  bool is_bias;
};

std::vector<RecurrentTensor> ListRecurrentTensors(Cell cell, int directions) {
  std::vector<RecurrentTensor> tensors;
  for (int direction = 0; direction < directions; ++direction) {
    const char* prefix = direction == 0 ? "forward." : "reverse.";
    for (int gate = 0; gate <= GateCount(cell); ++gate) {
      const bool stacked = gate == GateCount(cell);
      for (const bool of_hidden : {false, true}) {
        for (const bool is_bias : {false, true}) {
          const char* kind = is_bias ? "bias" : "weight";
          tensors.push_back(
              {stacked ? absl::StrCat(kind, of_hidden ? "_hh_l0" : "_ih_l0",
                                      direction == 0 ? "" : "_reverse")
                       : absl::StrCat(directions == 2 ? prefix : "", NameOfGate(cell, gate).burn,
                                      of_hidden ? ".hidden_transform." : ".input_transform.", kind),
               direction, gate, stacked, of_hidden, is_bias});
        }
      }
    }
  }
  return tensors;
}

// Every tensor that such an op could have. The first is Burn's first matrix.
std::span<const RecurrentTensor> RecurrentTensors(const RecurrentForm& form) {
  static const absl::NoDestructor<std::vector<std::vector<RecurrentTensor>>> lists([] {
    std::vector<std::vector<RecurrentTensor>> all;
    for (const Cell cell : {Cell::kRnn, Cell::kGru, Cell::kLstm}) {
      for (const int directions : {1, 2}) all.push_back(ListRecurrentTensors(cell, directions));
    }
    return all;
  }());
  return (*lists)[2 * static_cast<int>(form.cell) + form.directions - 1];
}

// Under `input_forget`, Burn keeps the forget gate's weights until 0.22, and never reads them.
bool MayBeAbsent(const RecurrentForm& form, const RecurrentTensor& tensor) {
  return tensor.is_bias || (form.input_forget && tensor.gate == 1);
}

// As the first input matrix gives them.
absl::StatusOr<RecurrentSizes> RecurrentSizesOf(const RecurrentForm& form,
                                                const NamedSpecs& tensors) {
  const bool stacked = tensors.contains("weight_ih_l0");
  const std::string_view name =
      stacked ? std::string_view("weight_ih_l0") : std::string_view(RecurrentTensors(form)[0].name);
  if (!tensors.contains(name)) return Invalid(name, " is missing, and so is weight_ih_l0");
  const TensorSpec& spec = tensors.at(name);
  if (spec.rank() != 2 || std::ranges::count(spec.shape, 0) > 0) {
    return Invalid(name, " must be a matrix that is not empty, but is ", spec);
  }
  RecurrentSizes sizes = {spec.shape[form.pytorch ? 1 : 0], spec.shape[form.pytorch ? 0 : 1]};
  if (stacked && sizes.units != kUnknownSize) {
    const int gates = GateCount(form.cell);
    if (sizes.units % gates != 0) {
      return Invalid(name, " must be [", gates, " * d_hidden, d_input], but is ", spec);
    }
    sizes.units /= gates;
  }
  return sizes;
}

}  // namespace

void AddRecurrentPorts(const RecurrentForm& form, Ports& ports) {
  for (const RecurrentTensor& tensor : RecurrentTensors(form)) {
    if ((tensor.is_bias && !form.bias) || (tensor.stacked && !form.pytorch)) continue;
    ports.push_back({.name = tensor.name,
                     .optional = MayBeAbsent(form, tensor) || form.pytorch,
                     .weight = true,
                     .by_position = !tensor.stacked});
  }
}

absl::StatusOr<RecurrentSizes> CheckRecurrentWeights(const RecurrentForm& form,
                                                     const NamedSpecs& tensors) {
  ABSL_ASSIGN_OR_RETURN(const RecurrentSizes sizes, RecurrentSizesOf(form, tensors));
  const bool stacked = tensors.contains("weight_ih_l0");
  for (const RecurrentTensor& tensor : RecurrentTensors(form)) {
    const bool given = tensors.contains(tensor.name);
    if (tensor.stacked != stacked) {
      if (!given) continue;
      return Invalid(tensor.name, " is given, but the other weights have ",
                     stacked ? "PyTorch's" : "Burn's", " names");
    }
    if (!given && !MayBeAbsent(form, tensor)) return Invalid(tensor.name, " is missing");
    Shape shape = {Times(sizes.units, stacked ? GateCount(form.cell) : 1)};
    if (!tensor.is_bias) {
      shape.insert(form.pytorch ? shape.end() : shape.begin(),
                   tensor.of_hidden ? sizes.units : sizes.inputs);
    }
    ABSL_RETURN_IF_ERROR(CheckWeight(tensors, tensor.name, shape));
  }
  return sizes;
}

void ForEachGateWeight(const RecurrentForm& form, const NamedTensors& weights,
                       absl::FunctionRef<void(const GateWeight&)> visit) {
  const RecurrentSizes sizes = *RecurrentSizesOf(form, SpecsOf(weights));
  for (const RecurrentTensor& tensor : RecurrentTensors(form)) {
    const Tensor* given = weights.Find(tensor.name);
    if (given == nullptr) continue;
    const Tensor wide = WeightAsFp32(*given);
    const int64_t depth = tensor.is_bias ? 1 : tensor.of_hidden ? sizes.units : sizes.inputs;
    for (int gate = 0; gate < GateCount(form.cell); ++gate) {
      if (!tensor.stacked && gate != tensor.gate) continue;
      const int64_t place = tensor.stacked ? NameOfGate(form.cell, gate).stacked_place : 0;
      visit({.direction = tensor.direction,
             .gate = gate,
             .of_hidden = tensor.of_hidden,
             .is_bias = tensor.is_bias,
             .values = wide.values<float>().data() + place * sizes.units * depth,
             .unit_step = form.pytorch ? depth : 1,
             .depth_step = form.pytorch ? 1 : sizes.units});
    }
  }
}

Tensor FloatZeros(Shape shape) {
  Tensor tensor = Tensor::Allocate({DType::kFp32, std::move(shape)});
  std::ranges::fill(tensor.mutable_values<float>(), 0.0F);
  return tensor;
}

}  // namespace kiln::dense
