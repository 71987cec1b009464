#include "core/tasks/text/text_task.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/refusal.h"
#include "core/tasks/data_url.h"
#include "core/tasks/text/text_batch.h"
#include "core/tasks/text/text_run.h"

namespace kiln {
namespace {

// The most that a tokenizer is taken to add to a text or a pair.
constexpr size_t kSpecialTokens = 4;

// The model would read the characters of such a text, and its answer would look like the image's.
absl::Status CheckIsNoImage(std::string_view text, const Model& model) {
  if (!model.image) {
    if (!IsImageUrl(text)) return absl::OkStatus();
    return Invalid("it is a data: URL of an image, but the model takes only text");
  }
  const std::string_view what = IsImageUrl(text)    ? "a data: URL of an image"
                                : IsBareImage(text) ? "the bare base64 of an image"
                                : IsLink(text)      ? "a URL"
                                                    : "";
  if (what.empty()) return absl::OkStatus();
  return Invalid("it is ", what, ", which would be read as text; ", kHowToSendImages);
}

}  // namespace

absl::Status TextTask::CheckItems(const Model& model, const Limits& limits) {
  ABSL_ASSIGN_OR_RETURN(reader_, TextReader::Create(model, options()));
  if (const std::vector<std::string>& outputs = kind().outputs; !outputs.empty()) {
    graph_ = model.signatures.With(outputs);
    width_ = graph_->outputs().at(outputs[0]).shape.back();
  }
  ABSL_ASSIGN_OR_RETURN(reply_size_, Check(width_));
  ABSL_RETURN_IF_ERROR(Charge(reply_size_.per_text * count()));
  for (int index = 0; index < count() && graph_ != nullptr; ++index) {
    const Input input = InputAt(index);
    for (const std::string_view text : {input.first, input.second.value_or("")}) {
      ABSL_RETURN_IF_ERROR(AboutItem(index, CheckIsNoImage(text, model)));
    }
  }
  extent_ = MeasureTexts();
  // A prompt, a query or a question is tokenized again with each text.
  if (extent_.text_bytes <= limits.request_bytes) return absl::OkStatus();
  return Refusal(
      "request_bytes",
      absl::ResourceExhaustedError(absl::StrCat(
          "with the prompt or the query counted for each, the texts have ", extent_.text_bytes,
          " bytes, but --max-request-bytes is ", limits.request_bytes)));
}

size_t TextTask::BytesAt(int index) const {
  const Input input = InputAt(index);
  return reader_->prompt().size() + input.first.size() + input.second.value_or("").size();
}

size_t TextTask::TokenBoundAt(int index) const {
  if (!counted_.empty() && counted_[index]) return *counted_[index];
  return std::min<size_t>(BytesAt(index) + kSpecialTokens, MostTokens());
}

TextTask::Extent TextTask::MeasureTexts() const {
  // Of English, in the usual vocabularies.
  constexpr size_t kBytesPerToken = 4;
  Extent extent;
  for (int index = 0; index < count(); ++index) {
    const size_t bytes = BytesAt(index);
    const size_t bound = TokenBoundAt(index);
    const bool exact = !counted_.empty() && counted_[index];
    extent.longest_bytes = std::max(extent.longest_bytes, bytes);
    extent.text_bytes += bytes;
    extent.longest_tokens = std::max(extent.longest_tokens, bound);
    extent.most_tokens += bound;
    extent.tokens += exact ? bound : std::min(bytes / kBytesPerToken + kSpecialTokens / 2, bound);
  }
  if (WindowTokens()) extent.longest_tokens = MostTokens();
  return extent;
}

absl::Status TextTask::CountLongTexts(std::span<Job* const> jobs, const Limits& limits,
                                      Context& context) {
  auto& task = static_cast<TextTask&>(*jobs.front()->task);
  task.counted_.resize(task.count());
  for (int index = 0; index < task.count(); ++index) {
    if (task.TokenBoundAt(index) <= limits.batch_tokens) continue;
    ABSL_RETURN_IF_ERROR(context.proceed());
    const absl::StatusOr<std::vector<TextRow>> rows = task.Split(index);
    ABSL_RETURN_IF_ERROR(task.AboutItem(index, rows.status()));
    task.counted_[index] = std::max<size_t>(rows->front().tokens.size(), 1);
  }
  task.extent_ = task.MeasureTexts();
  return absl::OkStatus();
}

size_t TextTask::tokenizing_bytes() const {
  constexpr size_t kTokenizingPerByte = 512;
  // A text is copied to put a prompt before it.
  return std::min(extent_.longest_bytes * kTokenizingPerByte, Tokenizer::kScratchBytes) +
         extent_.longest_bytes;
}

int64_t TextTask::least_row_tokens() const {
  constexpr int64_t kFloatsPerToken = 256;
  return kind().per_token ? 1 : std::max<int64_t>(width_ / kFloatsPerToken, 1);
}

absl::StatusOr<size_t> TextTask::PlanBatches(const Engine& engine) {
  constexpr size_t kBytesPerWaitingToken = 32;
  const Limits& limits = engine.limits();
  const size_t texts = count();
  const size_t length =
      WindowTokens() ? std::min<size_t>(*WindowTokens(), extent_.longest_bytes + kSpecialTokens)
                     : extent_.longest_tokens;
  const size_t positions =
      std::min<size_t>(std::max(extent_.most_tokens, texts * length), limits.batch_tokens);
  const TextBatcher batcher(*graph_, reader_->tokenizer(), kind(), limits);
  ABSL_ASSIGN_OR_RETURN(const BatchBudget batch,
                        FitBatch(graph_->batching() ? (positions + length - 1) / length : 1,
                                 engine.request_room(), [&](int64_t rows) {
                                   return batcher.Measure(rows, length,
                                                          engine.threads_per_request());
                                 }));
  // Nothing is tokenized while a batch runs.
  batch_bytes_ = batch.footprint.peak + tokenizing_bytes();

  const size_t ahead = kBatchesAhead * limits.batch_tokens;
  const size_t tokens = std::min(extent_.most_tokens, ahead + length);
  const size_t row_bytes = batch.footprint.outputs / batch.rows;
  const size_t outputs = kind().per_token
                             ? tokens * row_bytes / length
                             : std::min(texts, ahead / least_row_tokens() + 1) * row_bytes;
  return batch_bytes_ + outputs + tokens * kBytesPerWaitingToken;
}

absl::StatusOr<Engine::TaskWork> TextTask::PlanWork(const Engine& engine, Job& job) {
  job.task = this;
  const bool runs = graph_ != nullptr && count() > 0;
  Engine::TaskWork work{.run = RunTexts, .kind = kind().task, .scratch_bytes = tokenizing_bytes()};
  if (runs && counted_.empty() && !WindowTokens() &&
      extent_.longest_tokens > engine.limits().batch_tokens) {
    work.run = CountLongTexts;
    return work;
  }
  work.graph = graph_;
  work.held_bytes = BoundReply(
      reply_size_.per_token * extent_.most_tokens + reply_size_.more_per_text * count(), engine);
  if (!runs) return work;
  work.tokens = extent_.tokens;
  ABSL_ASSIGN_OR_RETURN(work.scratch_bytes, PlanBatches(engine));
  return work;
}

absl::StatusOr<std::vector<TextRow>> TextTask::Split(int index) const {
  const Input input = InputAt(index);
  Tokenizer::Options options = reader_->options();
  options.origins = kind().origins;
  std::vector<TextRow> rows(1);
  ABSL_ASSIGN_OR_RETURN(rows[0].tokens, reader_->Read(input.first, input.second, options));
  if (graph_->inputs().contains("pooling_mask")) {
    absl::call_once(prompt_counted_, [this] { prompt_tokens_ = reader_->CountPromptTokens(); });
    ABSL_ASSIGN_OR_RETURN(rows[0].prompt_tokens, prompt_tokens_);
  }
  return rows;
}

}  // namespace kiln
