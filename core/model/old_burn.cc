// The formulas and defaults that have changed between versions of Burn.

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/model/binding.h"
#include "core/ops/table.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

struct BurnChange {
  // The minor version of Burn 0.x that made it.
  unsigned version;
  // Whether it bears on an op, which does not say which side of it is meant.
  bool (*unstated)(const v1::Op& op);
  std::string_view before;
};

constexpr std::string_view kEpsilonOutside =
    "divided by sqrt(variance) + epsilon; set epsilon_outside_sqrt to true for the numbers that it "
    "was trained on, or to false for today's formula";

constexpr BurnChange kBurnChanges[] = {
    {12, [](const v1::Op& op) { return op.transformer_encoder().norm_first(); },
     "added a norm_first layer's residuals after its norms, which this op does not do"},
    {14,
     [](const v1::Op& op) {
       return (op.has_layer_norm() && !op.layer_norm().has_epsilon_outside_sqrt()) ||
              (op.has_transformer_encoder() &&
               !op.transformer_encoder().has_epsilon_outside_sqrt());
     },
     kEpsilonOutside},
    {17,
     [](const v1::Op& op) {
       return (op.has_group_norm() && !op.group_norm().has_epsilon_outside_sqrt()) ||
              (op.has_instance_norm() && !op.instance_norm().has_epsilon_outside_sqrt());
     },
     kEpsilonOutside},
    {18,
     [](const v1::Op& op) {
       return (op.has_max_pool1d() && !op.max_pool1d().has_stride()) ||
              (op.has_avg_pool1d() && !op.avg_pool1d().has_stride()) ||
              (op.has_max_pool2d() && op.max_pool2d().strides().empty()) ||
              (op.has_avg_pool2d() && op.avg_pool2d().strides().empty());
     },
     "gave a pool a stride of 1 by default, and not its kernel's size; write the stride out"},
    {20,
     [](const v1::Op& op) {
       return op.attention().quiet_softmax() || op.multi_head_attention().quiet_softmax() ||
              op.transformer_encoder().quiet_softmax();
     },
     "took the largest score from each before its quiet softmax, which this op does not do"},
    {21,
     [](const v1::Op& op) {
       return (op.conv1d().padding_same() && op.conv1d().stride() > 1) ||
              (op.conv2d().padding_same() &&
               std::ranges::any_of(op.conv2d().stride(), [](int64_t step) { return step > 1; }));
     },
     "padded `Same` so as to keep the size in spite of a stride; write the padding out"},
};

}  // namespace

std::optional<Warning> CheckBurnVersion(const v1::Op& op, const Record& record) {
  const std::string& version = record.burn_version();
  const std::vector<std::string_view> numbers = absl::StrSplit(version, '.');
  unsigned minor = 0;
  if (numbers.size() < 2 || numbers[0] != "0" || !absl::SimpleAtoi(numbers[1], &minor)) {
    return std::nullopt;
  }
  for (const BurnChange& change : kBurnChanges) {
    if (minor >= change.version || !change.unstated(op)) continue;
    return Warning{"old_record",
                   absl::StrCat(OpName(op), ": the record is from Burn 0.", minor,
                                ", and before 0.", change.version, " Burn ", change.before)};
  }
  return std::nullopt;
}

}  // namespace kiln
