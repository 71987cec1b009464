// The weights that transformers saves with an encoder, whether or not the model uses them: the
// pooler, the position ids and the head of pretraining. Thread-safe.

#pragma once

#include <optional>
#include <string_view>

#include "core/record/record.h"

namespace kiln {

class SpareWeights {
 public:
  // A classifier of whole texts needs the pooler. `record` must outlive this object.
  SpareWeights(const Record& record, bool needs_pooler);

  // Always false unless the record is such an encoder.
  bool Contains(std::string_view path) const;

 private:
  // What the encoder's paths begin with, such as "bert.".
  std::optional<std::string_view> prefix_;
  bool needs_pooler_;
  // Whether ModernBERT's `head`, which its classifiers have too, is that of pretraining.
  bool predicts_words_ = false;
};

}  // namespace kiln
