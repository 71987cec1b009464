#include "core/tasks/task.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/refusal.h"

namespace kiln {

absl::StatusOr<Task::Extent> Task::Begin(const Model& model, size_t most_reply_bytes) {
  // Of English, in the usual vocabularies.
  constexpr size_t kBytesPerToken = 4;
  ABSL_ASSIGN_OR_RETURN(reader_, TextReader::Create(model, options()));
  pools_without_prompt_ = model.graph->inputs().contains("pooling_mask");
  most_reply_bytes_ = most_reply_bytes;
  const std::vector<std::string>& outputs = kind().outputs;
  const int64_t width = outputs.empty() ? 0 : model.graph->outputs().at(outputs[0]).shape.back();
  ABSL_ASSIGN_OR_RETURN(const ReplySize size, Check(width));
  ABSL_RETURN_IF_ERROR(Charge(size.per_text * texts().size()));

  Extent extent{.reply_bytes = reply_bytes_};
  const size_t most_tokens = MostTokens();
  for (int index = 0; index < texts().size(); ++index) {
    const Input input = InputAt(index);
    const size_t bytes =
        reader_->prompt().size() + input.first.size() + input.second.value_or("").size();
    extent.longest_bytes = std::max(extent.longest_bytes, bytes);
    extent.text_bytes += bytes;
    extent.tokens += std::min(bytes / kBytesPerToken + kSpecialTokens / 2, most_tokens);
    extent.reply_bytes += size.per_token * std::min(bytes + kSpecialTokens, most_tokens);
  }
  extent.reply_bytes = std::min(extent.reply_bytes, most_reply_bytes);
  extent.longest_tokens =
      HasWindows() ? most_tokens : std::min(extent.longest_bytes + kSpecialTokens, most_tokens);
  return extent_ = extent;
}

absl::StatusOr<std::vector<TextRow>> Task::Split(int index) const {
  const Input input = InputAt(index);
  Tokenizer::Options options = reader_->options();
  options.origins = kind().per_token;
  std::vector<TextRow> rows(1);
  ABSL_ASSIGN_OR_RETURN(rows[0].tokens, reader_->Read(input.first, input.second, options));
  if (pools_without_prompt_) {
    absl::call_once(prompt_counted_, [this] { prompt_tokens_ = reader_->CountPromptTokens(); });
    ABSL_ASSIGN_OR_RETURN(rows[0].prompt_tokens, prompt_tokens_);
  }
  return rows;
}

absl::Status Task::Charge(size_t bytes) {
  reply_bytes_ += bytes;
  if (reply_bytes_ <= most_reply_bytes_) return absl::OkStatus();
  return Refusal("output_bytes", absl::ResourceExhaustedError(absl::StrCat(
                                     "the reply would take more than --max-output-bytes, which is ",
                                     most_reply_bytes_, "; send fewer texts at a time")));
}

}  // namespace kiln
