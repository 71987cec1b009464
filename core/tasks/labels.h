// Turns a model's logits into the results of Classify, for texts and for images.

#pragma once

#include <google/protobuf/repeated_ptr_field.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "core/tasks/scores.h"
#include "kiln/v1/text.pb.h"

namespace kiln {

// Thread-safe. It borrows the labels' names.
class LabelMaker {
 public:
  // What a model says of its logits.
  struct Head {
    int64_t width = 0;
    ScoreFunction activation = {};
    const google::protobuf::RepeatedPtrField<std::string>* names = nullptr;
    // A logit that has no name is called this, followed by its index.
    std::string_view unnamed;
  };

  // For a request that has `top_k` and `scores`.
  template <typename Question>
  static absl::StatusOr<LabelMaker> Create(const Question& request, const Head& head) {
    ABSL_RETURN_IF_ERROR(CheckTopK(request));
    LabelMaker maker;
    maker.head_ = head;
    ABSL_ASSIGN_OR_RETURN(maker.function_,
                          ChooseScores(request.scores(), head.activation, head.width));
    maker.count_ =
        request.has_top_k() ? std::min<int64_t>(request.top_k(), head.width) : head.width;
    return maker;
  }

  // What one result takes of the reply.
  size_t reply_bytes() const;

  void Add(std::span<const float> logits, v1::ClassifyResponse& response) const;

 private:
  Head head_;
  ScoreFunction function_ = {};
  size_t count_ = 0;
};

}  // namespace kiln
