// What one request's texts are turned into on their way to a model, and back.

#pragma once

#include <google/protobuf/repeated_ptr_field.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/call_once.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "core/tasks/reader.h"
#include "kiln/v1/text.pb.h"

namespace kiln {

// One row of a batch: a text, a pair, or a window of a passage.
struct TextRow {
  Tokens tokens;
  // How many of the first tokens `pooling_mask` leaves out.
  int64_t prompt_tokens = 0;
  // The row's part of each of the task's outputs, with no padding. They are finite.
  std::vector<std::vector<float>> outputs;
};

// Its methods are called in the order in which they are declared. Not thread-safe, except that
// several threads may split texts at once.
class Task {
 public:
  using Texts = google::protobuf::RepeatedPtrField<std::string>;

  struct Kind {
    v1::TextModel::Task task;
    // The graph's outputs that it reads. With none, the graph does not run.
    std::vector<std::string> outputs;
    // Whether they have an entry for each token.
    bool per_token = false;
  };

  // What memory and time follow from, known before any text is tokenized.
  struct Extent {
    size_t reply_bytes = 0;
    // The longest text with its prompt and its pair, and all of them together.
    size_t longest_bytes = 0;
    size_t text_bytes = 0;
    // The most tokens that one text can have.
    size_t longest_tokens = 0;
    // A guess.
    int64_t tokens = 0;
  };

  // The most that a tokenizer is taken to add to a text or a pair.
  static constexpr size_t kSpecialTokens = 4;

  virtual ~Task() = default;

  virtual const Kind& kind() const = 0;
  virtual std::string_view model_name() const = 0;
  virtual const v1::TextOptions& options() const = 0;
  virtual const Texts& texts() const = 0;

  // Checks the request against its model, which must outlive every later call. The response may
  // take `most_reply_bytes`.
  absl::StatusOr<Extent> Begin(const Model& model, size_t most_reply_bytes);
  const TextReader& reader() const { return *reader_; }
  const Extent& extent() const { return extent_; }

  // The rows of the text at `index`. By default, the one that has the text and its pair.
  virtual absl::StatusOr<std::vector<TextRow>> Split(int index) const;
  // Takes the rows back, with their outputs. The texts come in order.
  virtual absl::Status Take(int index, std::span<const TextRow> rows) = 0;

  // The encoded response.
  virtual absl::Cord End(v1::TextReport report) = 0;

 protected:
  // A text as the tokenizer gets it, but for the prompt.
  struct Input {
    std::string_view first;
    std::optional<std::string_view> second;
  };

  // The size of a reply, as a message and encoded, in the longest form that a protocol has.
  struct ReplySize {
    size_t per_text = 0;
    // For a task whose reply depends on the text. Such a task must call Charge().
    size_t per_token = 0;
  };

  // Checks the task's own fields. `width` is the last size of the first of Kind::outputs.
  virtual absl::StatusOr<ReplySize> Check(int64_t width) = 0;
  virtual Input InputAt(int index) const { return {texts()[index]}; }
  // The most tokens that one text can have.
  virtual int64_t MostTokens() const { return reader().max_tokens(); }
  // Whether a text becomes windows that overlap, and so may have more tokens than bytes.
  virtual bool HasWindows() const { return false; }

  // Counts `bytes` more of the reply, and fails if it has become too large.
  absl::Status Charge(size_t bytes);

 private:
  std::optional<TextReader> reader_;
  bool pools_without_prompt_ = false;
  // The first Split() counts them, since Begin() does not run on a worker.
  mutable absl::once_flag prompt_counted_;
  mutable absl::StatusOr<int64_t> prompt_tokens_ = 0;
  size_t most_reply_bytes_ = 0;
  size_t reply_bytes_ = 0;
  Extent extent_;
};

}  // namespace kiln
