#include "core/optimizer/received.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/status/status_macros.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "core/optimizer/arithmetic.h"
#include "core/record/input.h"
#include "core/tensor/convert.h"

namespace kiln::train {
namespace {

// In elements. It stays in the first-level cache.
constexpr int64_t kBlock = 4096;

// Fills `target` from a cord, and returns it.
std::string_view Take(absl::Cord::CharIterator& source, std::span<std::byte> target) {
  char* const start = reinterpret_cast<char*>(target.data());
  for (size_t done = 0; done < target.size();) {
    const std::string_view piece =
        absl::Cord::ChunkRemaining(source).substr(0, target.size() - done);
    std::ranges::copy(piece, start + done);
    absl::Cord::Advance(&source, piece.size());
    done += piece.size();
  }
  return {start, target.size()};
}

// Fills `block` from elements of type `dtype`, and returns a hash of their bytes.
size_t TakeBlock(absl::Cord::CharIterator& source, DType dtype, std::span<float> block) {
  if (dtype == DType::kFp32) return absl::HashOf(Take(source, std::as_writable_bytes(block)));
  Tensor sent = Tensor::Allocate({dtype, {std::ssize(block)}});
  const size_t hash = absl::HashOf(Take(source, sent.mutable_bytes()));
  std::ranges::copy(Convert(sent, DType::kFp32).values<float>(), block.begin());
  return hash;
}

}  // namespace

Received Received::Of(Tensor values) {
  const std::span<const float> elements = values.values<float>();
  return {std::move(values), Peak(elements), SumOfSquares(elements)};
}

absl::StatusOr<TensorSpec> CheckFloats(const v1::Tensor& tensor, const Budget& budget) {
  const std::optional<DType> dtype = DTypeFromNumber(tensor.dtype());
  if (!dtype || !IsFloat(*dtype)) {
    return absl::InvalidArgumentError(
        absl::StrCat("it must have a float type, but has ",
                     dtype ? Name(*dtype) : "none that this server knows"));
  }
  if (tensor.shape_size() > budget.rank) {
    return absl::ResourceExhaustedError(
        absl::StrCat("its rank is ", tensor.shape_size(), ", but --max-rank is ", budget.rank));
  }
  TensorSpec spec{*dtype, {tensor.shape().begin(), tensor.shape().end()}};
  ABSL_ASSIGN_OR_RETURN(const size_t bytes, spec.CheckedBytes());
  if (bytes != tensor.data().size()) {
    return absl::InvalidArgumentError(
        absl::StrCat(spec, " takes ", bytes, " bytes, but its data has ", tensor.data().size()));
  }
  spec.dtype = DType::kFp32;
  ABSL_RETURN_IF_ERROR(spec.CheckedBytes().status());
  return spec;
}

std::vector<Received> Receive(std::span<v1::Tensor* const> tensors, bool with_squares,
                              const Budget& budget) {
  std::vector<Received> all;
  std::vector<int64_t> sizes;
  for (const v1::Tensor* tensor : tensors) {
    const TensorSpec spec{DType::kFp32, {tensor->shape().begin(), tensor->shape().end()}};
    all.push_back({.values = budget.buffers.Allocate(spec),
                   .fingerprint = absl::HashOf(tensor->dtype(), spec)});
    sizes.push_back(spec.elements());
  }
  absl::Cord::CharIterator source;
  budget.ForEachPiece(sizes, [&](size_t item, int64_t begin, int64_t end, int /*threads*/) {
    v1::Tensor& tensor = *tensors[item];
    Received& received = all[item];
    if (begin == 0) source = tensor.data().char_begin();
    const std::span<float> values = received.values.mutable_values<float>();
    for (int64_t at = begin; at < end; at += kBlock) {
      const std::span<float> block = values.subspan(at, std::min(kBlock, end - at));
      const size_t hash = TakeBlock(source, static_cast<DType>(tensor.dtype()), block);
      received.fingerprint = absl::HashOf(received.fingerprint, hash);
      received.peak = std::max(received.peak, Peak(block));
      if (with_squares) received.squares += SumOfSquares(block);
    }
    if (end == sizes[item]) tensor.clear_data();
  });
  return all;
}

void Send(std::string_view name, const Tensor& values, v1::Tensor& message) {
  message.set_name(name);
  message.set_dtype(v1::FP32);
  message.mutable_shape()->Assign(values.shape().begin(), values.shape().end());
  message.set_data(absl::MakeCordFromExternal(ViewOf(values), [keep = values.buffer()] {}));
}

}  // namespace kiln::train
