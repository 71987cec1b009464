// What one request's texts are turned into on their way to a model, and back.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/call_once.h"
#include "absl/status/statusor.h"
#include "core/tasks/list_task.h"
#include "core/tasks/text/reader.h"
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

// Not thread-safe, except that several threads may split texts at once.
//
// Memory is reserved as if each byte were a token. If a text could then be longer than a batch, the
// task's first work only counts the tokens of such texts, and the memory follows from those.
class TextTask : public ListTask {
 public:
  struct Kind {
    v1::TextModel::Task task;
    // The graph's outputs that it reads. With none, the graph does not run.
    std::vector<std::string> outputs;
    // Whether they have an entry for each token.
    bool per_token = false;
    // Whether it reads where each token is in its text.
    bool origins = false;
  };

  // What memory and time follow from.
  struct Extent {
    // The longest text with its prompt and its pair, and all of them together.
    size_t longest_bytes = 0;
    size_t text_bytes = 0;
    // The most tokens that one text can have, and that all can have.
    size_t longest_tokens = 0;
    size_t most_tokens = 0;
    // A guess.
    int64_t tokens = 0;
  };

  // Texts are tokenized this many batches ahead, so that a batch can have texts of like lengths.
  static constexpr int64_t kBatchesAhead = 8;

  virtual const Kind& kind() const = 0;
  virtual const v1::TextOptions& options() const = 0;
  virtual const Texts& texts() const = 0;
  int count() const final { return texts().size(); }

  absl::StatusOr<Engine::TaskWork> PlanWork(const Engine& engine, Job& job) final;

  // The rest are for after Begin().
  const TextReader& reader() const { return *reader_; }
  const Extent& extent() const { return extent_; }
  // The memory that one thread takes to tokenize.
  size_t tokenizing_bytes() const;
  // Among the tokens ahead, a row counts as at least this many, since its outputs take memory.
  int64_t least_row_tokens() const;
  // The part of the job's scratch memory that a batch may take.
  size_t batch_bytes() const { return batch_bytes_; }

  // The rows of the text at `index`. By default, the one that has the text and its pair.
  virtual absl::StatusOr<std::vector<TextRow>> Split(int index) const;
  // Takes the rows back, with their outputs. The texts come in order.
  virtual absl::Status Take(int index, std::span<const TextRow> rows) = 0;

 protected:
  // A text as the tokenizer gets it, but for the prompt.
  struct Input {
    std::string_view first;
    std::optional<std::string_view> second;
  };

  // In the bytes that Charge() counts.
  struct ReplySize {
    size_t per_text = 0;
    // For a task whose reply depends on the text: the most that it charges besides.
    size_t per_token = 0;
    size_t more_per_text = 0;
  };

  Ability ability() const { return {.text = kind().task}; }

  // Checks the task's own fields. `width` is the last size of the first of Kind::outputs.
  virtual absl::StatusOr<ReplySize> Check(int64_t width) = 0;
  virtual Input InputAt(int index) const { return {texts()[index]}; }
  // The most tokens that one text can have.
  virtual int64_t MostTokens() const { return reader().max_tokens(); }
  // Set if a text becomes windows of this size that overlap, and so may have more tokens than
  // bytes.
  virtual std::optional<int64_t> WindowTokens() const { return std::nullopt; }

 private:
  static absl::Status CountLongTexts(std::span<Job* const> jobs, const Limits& limits,
                                     Context& context);

  std::string_view noun() const final { return "texts"; }
  absl::Status CheckItems(const Model& model, const Limits& limits) final;
  size_t BytesAt(int index) const;
  // The most tokens that the text at `index` can have, were it not for windows.
  size_t TokenBoundAt(int index) const;
  Extent MeasureTexts() const;
  // Sets `batch_bytes_`, and returns the memory for a batch and for the rows that wait.
  absl::StatusOr<size_t> PlanBatches(const Engine& engine);

  std::optional<TextReader> reader_;
  // Null if the graph does not run.
  const CompiledGraph* graph_ = nullptr;
  int64_t width_ = 0;
  ReplySize reply_size_;
  // The first Split() counts them, since Begin() does not run on a worker.
  mutable absl::once_flag prompt_counted_;
  mutable absl::StatusOr<int64_t> prompt_tokens_ = 0;
  // Empty until CountLongTexts() has run. Then it has the tokens of each text that it counted.
  std::vector<std::optional<size_t>> counted_;
  Extent extent_;
  size_t batch_bytes_ = 0;
};

}  // namespace kiln
