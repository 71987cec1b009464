#include "core/tasks/text/text_batch.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/status_macros.h"

namespace kiln {
namespace {

int64_t LengthOf(const TextBatcher::Entry& entry) { return entry.row->tokens.size(); }

// `values` is the row's part of the input `name`, padding included.
void FillRow(std::string_view name, const TextRow& row, const Tokenizer& tokenizer,
             std::span<int64_t> values) {
  const Tokens& tokens = row.tokens;
  std::ranges::fill(values, name == "input_ids" ? tokenizer.pad_id().value_or(0) : 0);
  if (name == "input_ids") {
    std::ranges::copy(tokens.ids, values.begin());
  } else if (name == "token_type_ids") {
    std::ranges::copy(tokens.type_ids, values.begin());
  } else {
    const size_t first = name == "pooling_mask" ? row.prompt_tokens : 0;
    for (size_t i = first; i < tokens.size(); ++i) values[i] = 1;
  }
}

}  // namespace

absl::StatusOr<Plan> TextBatcher::MakePlan(int64_t rows, int64_t length) const {
  NamedSpecs specs;
  for (const auto& input : graph_.inputs()) {
    specs.Add(input.name, {DType::kInt64, {rows, length}});
  }
  return graph_.MakePlan(specs, kind_.outputs, limits_.op);
}

absl::StatusOr<Plan::Footprint> TextBatcher::Measure(int64_t rows, int64_t length,
                                                     int threads) const {
  ABSL_ASSIGN_OR_RETURN(const Plan plan, MakePlan(rows, length));
  return plan.Measure(threads);
}

bool TextBatcher::RunsBefore(const TextRow& a, const TextRow& b) const {
  return a.tokens.size() > b.tokens.size();
}

size_t TextBatcher::CountBatch(Batch entries) const {
  const std::optional<Batching>& batching = graph_.batching();
  if (!batching) return 1;
  const int64_t length = LengthOf(entries.front());
  const size_t most = std::clamp<size_t>(limits_.batch_tokens / length, 1, entries.size());
  if (batching->pads()) return most;
  return std::ranges::count(entries.first(most), length, LengthOf);
}

absl::StatusOr<Plan> TextBatcher::PlanBatch(Batch batch) const {
  return MakePlan(batch.size(), LengthOf(batch.front()));
}

std::vector<Tensor> TextBatcher::MakeInputs(Batch batch, BufferPool& buffers) const {
  const int64_t rows = batch.size();
  const int64_t length = LengthOf(batch.front());
  std::vector<Tensor> inputs;
  for (const auto& input : graph_.inputs()) {
    const std::span<int64_t> values =
        inputs.emplace_back(buffers.Allocate({DType::kInt64, {rows, length}}))
            .mutable_values<int64_t>();
    for (int64_t i = 0; i < rows; ++i) {
      FillRow(input.name, *batch[i].row, tokenizer_, values.subspan(i * length, length));
    }
  }
  return inputs;
}

bool TextBatcher::IsPadded(Batch batch) const {
  return LengthOf(batch.front()) != LengthOf(batch.back());
}

size_t TextBatcher::CountOwn(Batch batch, size_t row, size_t stride) const {
  return kind_.per_token ? stride / LengthOf(batch.front()) * LengthOf(batch[row]) : stride;
}

}  // namespace kiln
