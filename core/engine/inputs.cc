#include "core/engine/inputs.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status_macros.h"
#include "core/graph/inputs.h"

namespace kiln {
namespace {

bool ShouldWiden(const v1::Manifest& manifest, const Request::Input& input) {
  const auto declared = std::ranges::find(manifest.input(), input.name, &v1::TensorInfo::name);
  if (declared == manifest.input().end() || !NeedsWidening(*declared, input.spec.dtype)) {
    return false;
  }
  const absl::StatusOr<size_t> bytes = input.spec.CheckedBytes();
  return bytes.ok() && *bytes == input.data.size();
}

void WidenToInt64(Request::Input& input) {
  const size_t narrow_bytes = input.data.size();
  std::string wide(2 * narrow_bytes, '\0');
  std::ignore = absl::CopyCordToSpan(input.data, {wide.data(), narrow_bytes});
  // From the end, so that no element is overwritten before it is read.
  for (size_t i = narrow_bytes / sizeof(int32_t); i-- > 0;) {
    int32_t narrow = 0;
    std::memcpy(&narrow, &wide[i * sizeof narrow], sizeof narrow);
    const int64_t value = narrow;
    std::memcpy(&wide[i * sizeof value], &value, sizeof value);
  }
  input.spec.dtype = DType::kInt64;
  input.data = std::move(wide);
}

// Its pieces all share one block.
absl::Cord ZeroBytes(size_t bytes) {
  constexpr size_t kBlockBytes = 64 << 10;
  const absl::Cord block(std::string(std::min(bytes, kBlockBytes), '\0'));
  absl::Cord zeros;
  while (zeros.size() < bytes) zeros.Append(block.Subcord(0, bytes - zeros.size()));
  return zeros;
}

void AddFallback(const v1::TensorInfo& declared, std::vector<Request::Input>& inputs) {
  const auto like = std::ranges::find(inputs, declared.fallback().like(), &Request::Input::name);
  if (like == inputs.end() ||
      std::ranges::count(inputs, declared.name(), &Request::Input::name) > 0) {
    return;
  }
  inputs.push_back({declared.name(), like->spec,
                    declared.fallback().zeros() ? ZeroBytes(like->data.size()) : like->data});
}

}  // namespace

absl::Status CompleteInputs(Job& job, size_t queue) {
  if (job.request.op || job.response.model->graph == nullptr) return absl::OkStatus();
  const Model& model = *job.response.model;
  std::vector<Request::Input>& inputs = job.request.inputs;
  std::erase_if(inputs, [&](const auto& input) {
    return IsIgnoredInput(model.graph->manifest(), input.name);
  });
  absl::InlinedVector<std::string_view, 8> names;
  for (const Request::Input& input : inputs) names.push_back(input.name);
  ABSL_ASSIGN_OR_RETURN(job.graph, model.signatures.Choose(names, job.request.outputs));
  const v1::Manifest& manifest = job.graph->declared();
  size_t wide_bytes = 0;
  for (const Request::Input& input : inputs) {
    if (ShouldWiden(manifest, input)) wide_bytes += 2 * input.data.size();
  }
  if (wide_bytes > 0) {
    ABSL_RETURN_IF_ERROR(job.ticket.Reserve({queue, InputBytes(job) + wide_bytes}));
  }
  for (Request::Input& input : inputs) {
    if (ShouldWiden(manifest, input)) WidenToInt64(input);
  }
  for (const v1::TensorInfo& declared : manifest.input()) {
    if (declared.has_fallback()) AddFallback(declared, inputs);
  }
  return absl::OkStatus();
}

}  // namespace kiln
