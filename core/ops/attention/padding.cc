#include "core/ops/attention/padding.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/ops/mask.h"

namespace kiln {
namespace {

using TokenWork = void (*)(const NamedTensors& inputs, NamedTensors& outputs,
                           const Context& context);

class TokenKernel final : public Kernel {
 public:
  explicit TokenKernel(TokenWork work) : work_(work) {}

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    work_(inputs, outputs, context);
    return absl::OkStatus();
  }

 private:
  TokenWork work_;
};

template <TokenWork kWork>
absl::StatusOr<std::unique_ptr<Kernel>> PrepareTokens(const v1::Op& /*op*/,
                                                      const NamedTensors& /*weights*/,
                                                      Context& /*context*/) {
  return std::make_unique<TokenKernel>(kWork);
}

Ports FindingPorts(const v1::Op& /*op*/) {
  return {{.name = "mask_pad", .optional = true}, {.name = "mask_keep", .optional = true}};
}

absl::StatusOr<Outline> InferFinding(const v1::Op& /*op*/, const NamedSpecs& tensors,
                                     const OpLimits& /*limits*/) {
  const TensorSpec& mask = tensors[0].value;
  const int64_t all =
      std::ranges::count(mask.shape, kUnknownSize) > 0 ? kUnknownSize : mask.elements();
  return Outline{.outputs = {{"rows", {DType::kInt64, {all}}},
                             {"lengths", {DType::kInt64, {mask.shape[0]}}},
                             {"starts", {DType::kInt64, {mask.shape[0]}}},
                             {"mask_pad", {DType::kBool, {all}}}},
                 .skips_padding = true};
}

template <bool kReadsFirst, bool kOnlyIfUnread = false>
void FindTokens(const NamedTensors& inputs, NamedTensors& outputs, const Context& context) {
  const int64_t length = inputs[0].value.shape()[1];
  const std::span<int64_t> rows = outputs.at("rows").mutable_values<int64_t>();
  const std::span<uint8_t> hidden = outputs.at("mask_pad").mutable_values<uint8_t>();
  ReadPadding(inputs, 0, hidden);
  const bool keeps_all = context.padding_counts || (kOnlyIfUnread && !context.padding_unread);
  const std::span<int64_t> lengths = outputs.at("lengths").mutable_values<int64_t>();
  const std::span<int64_t> starts = outputs.at("starts").mutable_values<int64_t>();
  int64_t tokens = 0;
  for (int64_t i = 0; i < std::ssize(lengths); ++i) {
    const std::span<const uint8_t> sequence = hidden.subspan(i * length, length);
    const bool whole =
        keeps_all || std::ranges::count(sequence, 0) == 0 || (kReadsFirst && sequence[0] != 0);
    int64_t begin = 0;
    int64_t end = length;
    while (!whole && sequence[begin] != 0) ++begin;
    while (!whole && sequence[end - 1] != 0) --end;
    starts[i] = begin;
    lengths[i] = end - begin;
    for (int64_t row = i * length + begin; row < i * length + end; ++row) {
      hidden[tokens] = hidden[row];
      rows[tokens++] = row;
    }
  }
  for (const std::string_view name : {"rows", "mask_pad"}) {
    Tensor& output = outputs.at(name);
    output = Tensor({output.dtype(), {tokens}}, output.buffer());
  }
}

Ports MovingPorts(const v1::Op& /*op*/) { return {{"x"}, {"rows"}, {"mask"}}; }

absl::StatusOr<Outline> InferPacking(const v1::Op& /*op*/, const NamedSpecs& tensors,
                                     const OpLimits& /*limits*/) {
  TensorSpec y = tensors.at("x");
  ABSL_RETURN_IF_ERROR(CheckMask(tensors, "mask", {y.shape[0], y.shape[1]}));
  y.shape.erase(y.shape.begin());
  y.shape[0] = tensors.at("rows").shape[0];
  return Outline{.outputs = {{"y", std::move(y)}}, .view = View::kIfAsLarge};
}

absl::StatusOr<Outline> InferUnpacking(const v1::Op& /*op*/, const NamedSpecs& tensors,
                                       const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  TensorSpec y{x.dtype, tensors.at("mask").shape};
  y.shape.insert(y.shape.end(), x.shape.begin() + 1, x.shape.end());
  return Outline{.outputs = {{"y", std::move(y)}}, .view = View::kIfAsLarge};
}

void PackTokens(const NamedTensors& inputs, NamedTensors& outputs, const Context& /*context*/) {
  const std::span<const std::byte> x = inputs.at("x").bytes();
  if (x.empty()) return;
  const size_t width = x.size() / inputs.at("mask").elements();
  std::byte* next = outputs.at("y").mutable_bytes().data();
  for (const int64_t row : inputs.at("rows").values<int64_t>()) {
    next = std::copy_n(x.data() + row * width, width, next);
  }
}

void UnpackTokens(const NamedTensors& inputs, NamedTensors& outputs, const Context& /*context*/) {
  const std::span<std::byte> y = outputs.at("y").mutable_bytes();
  if (y.empty()) return;
  const size_t width = y.size() / inputs.at("mask").elements();
  const std::byte* next = inputs.at("x").bytes().data();
  std::byte* filled = y.data();
  for (const int64_t row : inputs.at("rows").values<int64_t>()) {
    std::byte* place = y.data() + row * width;
    std::fill(filled, place, std::byte{0});
    filled = std::copy_n(next, width, place);
    next += width;
  }
  std::fill(filled, y.data() + y.size(), std::byte{0});
}

}  // namespace

const InternalOp kFindTokens = {"find_tokens",
                                {FindingPorts, InferFinding, PrepareTokens<FindTokens<false>>}};
const InternalOp kFindTokensAndFirst = {
    "find_tokens", {FindingPorts, InferFinding, PrepareTokens<FindTokens<true>>}};
const InternalOp kFindTokensIfUnread = {
    "find_tokens", {FindingPorts, InferFinding, PrepareTokens<FindTokens<true, true>>}};
const InternalOp kPackTokens = {"pack_tokens",
                                {MovingPorts, InferPacking, PrepareTokens<PackTokens>}};
const InternalOp kUnpackTokens = {"unpack_tokens",
                                  {MovingPorts, InferUnpacking, PrepareTokens<UnpackTokens>}};

}  // namespace kiln
