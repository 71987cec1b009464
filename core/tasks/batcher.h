// Runs rows through a signature in batches, so that no row's result or failure depends on the
// others.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "core/plan/plan.h"
#include "core/tensor/convert.h"

namespace kiln {

// The size of the largest batch that a request plans for.
struct BatchBudget {
  int64_t rows = 1;
  Plan::Footprint footprint;
};

// A batch of at most `rows` rows. Unless it has only one, it takes at most a quarter of `room`,
// which is the memory for all requests.
absl::StatusOr<BatchBudget> FitBatch(
    int64_t rows, size_t room,
    absl::FunctionRef<absl::StatusOr<Plan::Footprint>(int64_t rows)> measure);

// Not thread-safe. A `Row` has a vector of floats for each output, in `outputs`.
template <typename Row>
class Batcher {
 public:
  // A row, and where its warnings and its failure go. A row whose `status` is an error does not
  // run.
  struct Entry {
    Row* row;
    absl::Status* status;
    std::vector<Warning>* warnings;
  };
  using Batch = std::span<const Entry>;

  // Fills in the rows' outputs, which are finite. A batch of several rows takes at most
  // `most_bytes`. Fails only if `context.proceed` does. Throws std::bad_alloc.
  absl::Status Run(std::vector<Entry> entries, size_t most_bytes, Context& context) const {
    std::ranges::stable_sort(
        entries, [this](const Entry& a, const Entry& b) { return RunsBefore(*a.row, *b.row); });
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

 protected:
  ~Batcher() = default;

  // The order that puts like rows together.
  virtual bool RunsBefore(const Row& a, const Row& b) const = 0;
  // How many of the first entries make the next batch.
  virtual size_t CountBatch(Batch entries) const = 0;
  virtual absl::StatusOr<Plan> PlanBatch(Batch batch) const = 0;
  virtual std::vector<Tensor> MakeInputs(Batch batch, BufferPool& buffers) const = 0;
  virtual bool IsPadded(Batch /*batch*/) const { return false; }
  // How many of the `stride` values that an output has for a row are not padding.
  virtual size_t CountOwn(Batch /*batch*/, size_t /*row*/, size_t stride) const { return stride; }

 private:
  absl::Status RunBatch(Batch batch, size_t most_bytes, Context& context) const {
    const bool alone = batch.size() == 1;
    const absl::StatusOr<Plan> plan = PlanBatch(batch);
    absl::StatusOr<NamedTensors> outputs = absl::ResourceExhaustedError("the batch is too large");
    if (!plan.ok()) {
      outputs = plan.status();
    } else if (alone || plan->Measure(context.threads).peak <= most_bytes) {
      outputs = plan->Run(MakeInputs(batch, context.buffers), context);
      ABSL_RETURN_IF_ERROR(context.proceed());
    }
    std::vector<Warning> warnings = std::exchange(context.warnings, {});
    const bool padding_shows = context.padding_counts && IsPadded(batch);
    // None of these can be traced to one row.
    if (!alone && (!outputs.ok() || !warnings.empty() || padding_shows)) {
      outputs = NamedTensors();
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

  void HandOut(const NamedTensors& outputs, Batch batch) const {
    for (const auto& output : outputs) {
      const Tensor tensor = Convert(output.value, DType::kFp32);
      const size_t stride = tensor.elements() / batch.size();
      for (size_t i = 0; i < batch.size(); ++i) {
        const std::span<const float> part =
            tensor.values<float>().subspan(i * stride, CountOwn(batch, i, stride));
        if (!std::ranges::all_of(part, [](float value) { return std::isfinite(value); })) {
          batch[i].status->Update(absl::InternalError("it gave a NaN or an infinity"));
        }
        batch[i].row->outputs.emplace_back(part.begin(), part.end());
      }
    }
  }
};

}  // namespace kiln
