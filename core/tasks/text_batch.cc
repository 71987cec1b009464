#include "core/tasks/text_batch.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/tensor/convert.h"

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
  for (const auto& input : model_.graph->inputs()) {
    specs.Add(input.name, {DType::kInt64, {rows, length}});
  }
  return model_.graph->MakePlan(specs, kind_.outputs, limits_.op);
}

absl::StatusOr<Plan::Footprint> TextBatcher::Measure(int64_t rows, int64_t length,
                                                     int threads) const {
  ABSL_ASSIGN_OR_RETURN(const Plan plan, MakePlan(model_.graph->batching() ? rows : 1, length));
  return plan.Measure(threads);
}

absl::Status TextBatcher::Run(std::vector<Entry> entries, size_t most_bytes,
                              Context& context) const {
  std::ranges::stable_sort(entries, std::greater(), LengthOf);
  context.padding_unread = true;
  const auto failed = [](const Entry& entry) { return !entry.status->ok(); };
  for (std::span<Entry> left = entries; !left.empty();) {
    ABSL_RETURN_IF_ERROR(context.proceed());
    const std::span<Entry> batch = left.first(CountBatch(left));
    left = left.subspan(batch.size());
    const size_t dropped = std::ranges::remove_if(batch, failed).size();
    if (dropped == batch.size()) continue;
    ABSL_RETURN_IF_ERROR(RunBatch(batch.first(batch.size() - dropped), most_bytes, context));
  }
  return absl::OkStatus();
}

size_t TextBatcher::CountBatch(std::span<const Entry> entries) const {
  const std::optional<Batching>& batching = model_.graph->batching();
  if (!batching) return 1;
  const int64_t length = LengthOf(entries.front());
  const size_t most = std::clamp<size_t>(limits_.batch_tokens / length, 1, entries.size());
  if (batching->pads()) return most;
  return std::ranges::count(entries.first(most), length, LengthOf);
}

absl::Status TextBatcher::RunBatch(std::span<const Entry> batch, size_t most_bytes,
                                   Context& context) const {
  const bool alone = batch.size() == 1;
  const absl::StatusOr<Plan> plan = MakePlan(batch.size(), LengthOf(batch.front()));
  absl::StatusOr<NamedTensors> outputs = absl::ResourceExhaustedError("the batch is too large");
  if (!plan.ok()) {
    outputs = plan.status();
  } else if (alone || plan->Measure(context.threads).peak <= most_bytes) {
    outputs = plan->Run(MakeInputs(batch, context.buffers), context);
    ABSL_RETURN_IF_ERROR(context.proceed());
  }
  std::vector<Warning> warnings = std::exchange(context.warnings, {});
  const bool padding_shows =
      context.padding_counts && LengthOf(batch.front()) != LengthOf(batch.back());
  // None of these can be traced to one row.
  if (!alone && (!outputs.ok() || !warnings.empty() || padding_shows)) {
    ABSL_RETURN_IF_ERROR(RunBatch(batch.first(batch.size() / 2), most_bytes, context));
    return RunBatch(batch.subspan(batch.size() / 2), most_bytes, context);
  }
  std::vector<Warning>& known = *batch.front().warnings;
  for (Warning& warning : warnings) {
    if (std::ranges::count(known, warning.kind, &Warning::kind) == 0) {
      known.push_back(std::move(warning));
    }
  }
  batch.front().status->Update(outputs.status());
  if (outputs.ok()) HandOut(*outputs, batch);
  return absl::OkStatus();
}

std::vector<Tensor> TextBatcher::MakeInputs(std::span<const Entry> batch,
                                            BufferPool& buffers) const {
  const int64_t rows = batch.size();
  const int64_t length = LengthOf(batch.front());
  std::vector<Tensor> inputs;
  for (const auto& input : model_.graph->inputs()) {
    const std::span<int64_t> values =
        inputs.emplace_back(buffers.Allocate({DType::kInt64, {rows, length}}))
            .mutable_values<int64_t>();
    for (int64_t i = 0; i < rows; ++i) {
      FillRow(input.name, *batch[i].row, *model_.tokenizer, values.subspan(i * length, length));
    }
  }
  return inputs;
}

void TextBatcher::HandOut(const NamedTensors& outputs, std::span<const Entry> batch) const {
  for (const auto& output : outputs) {
    const Tensor tensor = Convert(output.value, DType::kFp32);
    const size_t stride = tensor.elements() / batch.size();
    for (size_t i = 0; i < batch.size(); ++i) {
      const size_t size =
          kind_.per_token ? stride / LengthOf(batch.front()) * LengthOf(batch[i]) : stride;
      const std::span<const float> part = tensor.values<float>().subspan(i * stride, size);
      if (!std::ranges::all_of(part, [](float value) { return std::isfinite(value); })) {
        batch[i].status->Update(absl::InternalError("it gave a NaN or an infinity"));
      }
      batch[i].row->outputs.emplace_back(part.begin(), part.end());
    }
  }
}

}  // namespace kiln
