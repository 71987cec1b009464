// The methods of Run that report its state.

#include "core/optimizer/run.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "core/errors/quote.h"
#include "core/optimizer/checkpoint.h"
#include "core/optimizer/received.h"

namespace kiln::train {

absl::StatusOr<Parameter*> Run::Find(std::string_view path, const Record& record) {
  const auto found = by_path_.find(path);
  if (found == by_path_.end()) return NotAParameter(path, record, parameters_);
  return found->second;
}

absl::StatusOr<v1::GetResponse> Run::Get(const v1::GetRequest& request,
                                         const Budget& budget) const {
  std::vector<std::string_view> paths;
  for (const Parameter& parameter : parameters_) {
    if (parameter.tuned) paths.push_back(parameter.path);
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<bool> chosen,
                        Match({request.parameters().begin(), request.parameters().end()}, paths));
  struct Copy {
    std::string_view name;
    const Tensor* source;
    v1::Tensor* message;
    Tensor target = {};
  };
  v1::GetResponse response;
  std::vector<Copy> copies;
  for (size_t i = 0; i < paths.size(); ++i) {
    if (!chosen[i]) continue;
    const Parameter& parameter = *by_path_.at(paths[i]);
    v1::LrDecayState& state = *response.add_states();
    state.set_path(Printable(parameter.path));
    state.set_time(parameter.state.time);
    if (!request.omit_sums()) {
      copies.push_back({state.path(), &parameter.state.sum, state.mutable_sum()});
    }
    if (request.weights())
      copies.push_back({state.path(), &parameter.weight, response.add_weights()});
  }

  size_t bytes = 0;
  for (const Copy& copy : copies) bytes += copy.source->spec().bytes();
  ABSL_RETURN_IF_ERROR(About("choose fewer parameters", budget.CheckOutput(bytes)));
  ABSL_RETURN_IF_ERROR(budget.reserve(bytes));
  // Copies, since the next step may come before the response has left.
  std::vector<int64_t> sizes;
  for (Copy& copy : copies) {
    copy.target = budget.buffers.Allocate(copy.source->spec());
    sizes.push_back(copy.target.elements());
  }
  budget.ForEachPiece(sizes, [&](size_t item, int64_t begin, int64_t end, int /*threads*/) {
    Copy& copy = copies[item];
    std::ranges::copy(copy.source->values<float>().subspan(begin, end - begin),
                      copy.target.mutable_values<float>().begin() + begin);
  });
  for (const Copy& copy : copies) Send(copy.name, copy.target, *copy.message);
  return response;
}

void Run::Describe(v1::TrainingRun& summary) const {
  summary.set_step(step_);
  *summary.mutable_config() = config_;
  summary.set_bytes(bytes());
  for (const Parameter& parameter : parameters_) {
    if (!parameter.tuned) continue;
    v1::TensorInfo& info = *summary.add_parameters();
    info.set_name(Printable(parameter.path));
    info.set_dtype(v1::FP32);
    info.mutable_shape()->Assign(parameter.weight.shape().begin(), parameter.weight.shape().end());
  }
}

absl::StatusOr<Record> Run::OptimizerRecord() const {
  return MakeOptimizerRecord(*record_, parameters_);
}

}  // namespace kiln::train
