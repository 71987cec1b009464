#include "client/cli/values/signatures.h"

namespace kiln {

std::vector<v1::DescribeResponse::Signature> SignaturesOf(const v1::DescribeResponse& model) {
  std::vector<v1::DescribeResponse::Signature> all(1);
  *all.front().mutable_inputs() = model.inputs();
  *all.front().mutable_outputs() = model.outputs();
  *all.front().mutable_steps() = model.steps();
  all.front().set_timed_runs(model.timed_runs());
  all.insert(all.end(), model.other_signatures().begin(), model.other_signatures().end());
  return all;
}

}  // namespace kiln
