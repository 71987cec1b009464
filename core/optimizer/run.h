// A private copy of a model's weights, AdaGrad's state for them, and the steps that update both.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/optimizer/adagrad.h"
#include "core/optimizer/budget.h"
#include "core/optimizer/parameters.h"
#include "core/record/record.h"
#include "kiln/v1/training.pb.h"

namespace kiln::train {

// Not thread-safe. Its calls are those of kiln.v1.Training, which says what they do. They take the
// data out of their requests, and ignore the names of the model and the run.
class Run {
 public:
  // What a run starts from.
  struct Origin {
    Record record;
    std::optional<Record> optimizer = {};
    // The name of `optimizer` in errors and warnings.
    std::string optimizer_name = "the optimizer record";
    // The step at which `optimizer` was saved, if that is known.
    int64_t step = 0;
    // Used if the StartRequest has no config.
    v1::AdaGradConfig config = {};
  };

  // Finds an op's weights under a path, sharing the record's buffers, and sets the attributes whose
  // defaults depend on the record.
  using Binder = absl::FunctionRef<absl::StatusOr<NamedTensors>(v1::Op&, const Record&,
                                                                std::string_view path)>;

  // The memory that it reserves with `budget.hold` includes `origin`. The caller releases that part
  // once `origin` is destroyed.
  static absl::StatusOr<std::unique_ptr<Run>> Start(Origin origin, v1::StartRequest& request,
                                                    const Budget& budget,
                                                    std::vector<std::string>& warnings);

  absl::StatusOr<v1::StepResponse> Step(v1::StepRequest& request, Binder bind,
                                        const Budget& budget);

  // All but the response's `run`.
  absl::StatusOr<v1::GetResponse> Get(const v1::GetRequest& request, const Budget& budget) const;

  // Fills in the step, the config, the parameters and the bytes.
  void Describe(v1::TrainingRun& summary) const;

  int64_t step() const { return step_; }
  const v1::AdaGradConfig& config() const { return config_; }
  // About how much memory it holds.
  size_t bytes() const { return bytes_ + (latest_ ? latest_->response.diff_x().data().size() : 0); }

  // Both share buffers that the next step changes.
  const Record& record() const { return *record_; }
  absl::StatusOr<Record> OptimizerRecord() const;

 private:
  // A step whose tensors have been checked, copied and hashed, so that a repeat can be recognized.
  struct Intake;

  struct Taken {
    size_t fingerprint;
    v1::StepResponse response;
  };

  Run() = default;

  // In start.cc.
  absl::Status Choose(const v1::StartRequest& request);
  absl::Status TakeStates(v1::StartRequest& request, const Record& base, const Budget& budget);
  absl::Status CopyTensors(const Record& base, size_t origin_bytes, const Budget& budget);

  // In step.cc.
  absl::StatusOr<Intake> TakeGradients(v1::StepRequest::Gradients& step, const Budget& budget);
  absl::StatusOr<Intake> TakeNorm(v1::StepRequest::Norm& step, Binder bind, const Budget& budget);
  absl::StatusOr<Intake> Take(v1::StepRequest& request, Binder bind, const Budget& budget);
  absl::StatusOr<v1::StepResponse> Apply(Intake& intake, double learning_rate,
                                         const Budget& budget);

  absl::StatusOr<Parameter*> Find(std::string_view path, const Record& record);

  v1::AdaGradConfig config_;
  // All the record's parameters, since those that are not tuned keep their state too.
  std::vector<Parameter> parameters_;
  absl::flat_hash_map<std::string_view, Parameter*> by_path_;
  // Its tuned parameters and its running statistics are FP32, and change in place.
  std::optional<Record> record_;
  int64_t step_ = 0;
  std::optional<Taken> latest_;
  size_t bytes_ = 0;
};

}  // namespace kiln::train
