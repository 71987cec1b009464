#include "core/tasks/runner.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/errors/refusal.h"
#include "core/ops/parallel.h"
#include "core/ops/team.h"
#include "core/tasks/text_batch.h"
#include "core/tasks/text_model.h"

namespace kiln {
namespace {

// Texts are tokenized this many batches ahead, so that a batch can have texts of like lengths.
constexpr int64_t kBatchesAhead = 8;

// Tokenizing a byte takes about as long as this many multiply-adds.
constexpr double kWorkPerTextByte = 1e4;

// The memory that one thread takes to tokenize.
size_t TokenizingBytes(const Task::Extent& extent) {
  constexpr size_t kTokenizingPerByte = 512;
  // A text is copied to put a prompt before it.
  return std::min(extent.longest_bytes * kTokenizingPerByte, Tokenizer::kScratchBytes) +
         extent.longest_bytes;
}

// Tokenizes the texts of several jobs, and runs them in shared batches. The jobs have one model and
// one kind of task.
class TextRun {
 public:
  TextRun(std::span<Job* const> jobs, const Limits& limits, Context& context)
      : jobs_(jobs),
        kind_(jobs.front()->task->kind()),
        batcher_(*jobs.front()->response.model, kind_, limits),
        most_ahead_(kBatchesAhead * limits.batch_tokens),
        context_(context) {}

  absl::Status Run() {
    std::vector<v1::TextReport> reports(jobs_.size());
    for (size_t i = 0; i < jobs_.size(); ++i) {
      Job& job = *jobs_[i];
      for (int index = 0; index < job.task->texts().size() && job.response.status.ok();) {
        ABSL_ASSIGN_OR_RETURN(std::vector<Split> splits, SplitSome(*job.task, index));
        for (Split& split : splits) {
          job.response.status = AboutText(index, Add(job, index, std::move(split), reports[i]));
          if (!job.response.status.ok()) break;
          ++index;
        }
        if (ahead_ < most_ahead_) continue;
        ABSL_RETURN_IF_ERROR(Flush());
      }
    }
    ABSL_RETURN_IF_ERROR(Flush());
    for (size_t i = 0; i < jobs_.size(); ++i) End(*jobs_[i], std::move(reports[i]));
    return absl::OkStatus();
  }

 private:
  using Split = absl::StatusOr<std::vector<TextRow>>;

  struct Text {
    Job& job;
    int index;
    std::vector<TextRow> rows;
    absl::Status status;
  };

  // The clients renumber this when they have split a request.
  static absl::Status AboutText(int index, const absl::Status& status) {
    return status.ok() ? status : About(absl::StrCat("texts[", index, "]"), status);
  }

  // Splits the texts from `first` on that are sure to fit before the next Flush(), and at least
  // one. Which those are does not depend on the threads, so neither do the batches.
  absl::StatusOr<std::vector<Split>> SplitSome(const Task& task, int first) {
    const Task::Extent& extent = task.extent();
    const int64_t left = task.texts().size() - first;
    const int64_t fitting = (most_ahead_ - ahead_) / std::max<int64_t>(extent.longest_tokens, 1);
    std::vector<Split> splits(std::clamp<int64_t>(fitting, 1, left));
    const double work = kWorkPerTextByte * extent.text_bytes * splits.size() / task.texts().size();
    const Reinforcement reinforcement(context_, TokenizingBytes(extent));
    // A request reserves memory for one thread's tokenizing, whatever its fixed number of threads.
    const bool shared = Team::Current() != nullptr;
    ABSL_RETURN_IF_ERROR(
        SharePieces(std::ssize(splits), shared ? work : 0, context_, [&](PieceQueue& queue) {
          while (const std::optional<int64_t> i = queue.Next()) {
            splits[*i] = task.Split(first + static_cast<int>(*i));
          }
        }));
    return splits;
  }

  absl::Status Add(Job& job, int index, Split split, v1::TextReport& report) {
    ABSL_ASSIGN_OR_RETURN(std::vector<TextRow> rows, std::move(split));
    for (const TextRow& row : rows) {
      if (row.tokens.ids.empty() && !kind_.outputs.empty()) return Invalid("it has no tokens");
      ahead_ += row.tokens.size();
      report.set_tokens(report.tokens() + row.tokens.size());
      if (row.tokens.cut) report.add_truncated(index);
    }
    texts_.push_back({job, index, std::move(rows)});
    return absl::OkStatus();
  }

  // Runs the texts that have been added, and gives them back to their tasks.
  absl::Status Flush() {
    std::vector<TextBatcher::Entry> entries;
    for (Text& text : texts_) {
      if (kind_.outputs.empty() || !text.job.response.status.ok()) continue;
      for (TextRow& row : text.rows) {
        entries.push_back({&row, &text.status, &text.job.response.warnings});
      }
    }
    size_t reserved = 0;
    for (const Job* job : jobs_) reserved += job->run_bytes;
    ABSL_RETURN_IF_ERROR(batcher_.Run(std::move(entries), reserved, context_));
    for (Text& text : std::exchange(texts_, {})) {
      absl::Status& status = text.job.response.status;
      if (!status.ok()) continue;
      ABSL_RETURN_IF_ERROR(context_.proceed());
      if (text.status.ok()) text.status = text.job.task->Take(text.index, text.rows);
      status = AboutText(text.index, text.status);
    }
    ahead_ = 0;
    return absl::OkStatus();
  }

  static void End(Job& job, v1::TextReport report) {
    Response& response = job.response;
    if (!response.status.ok()) return;
    report.set_model(response.model->name);
    report.set_version(response.model->version);
    for (const Warning& warning : response.warnings) report.add_warnings(warning.message);
    response.text = {job.task->texts().size(), report.tokens(), report.truncated_size()};
    response.encoded = job.task->End(std::move(report));
  }

  const std::span<Job* const> jobs_;
  const Task::Kind& kind_;
  const TextBatcher batcher_;
  const int64_t most_ahead_;
  Context& context_;
  std::deque<Text> texts_;
  // The tokens in `texts_`.
  int64_t ahead_ = 0;
};

absl::Status RunTexts(std::span<Job* const> jobs, const Limits& limits, Context& context) {
  return TextRun(jobs, limits, context).Run();
}

// The memory for tokenizing, for the rows that wait, and for a batch. A token is taken to have at
// least one byte.
absl::StatusOr<size_t> ScratchOf(const Job& job, const Task::Extent& extent, const Engine& engine) {
  constexpr size_t kBytesPerWaitingToken = 32;
  const Task& task = *job.task;
  const Limits& limits = engine.limits();
  const size_t bytes = TokenizingBytes(extent);
  if (task.kind().outputs.empty() || task.texts().empty()) return bytes;

  const size_t count = task.texts().size();
  const size_t length =
      std::min<size_t>(extent.longest_bytes + Task::kSpecialTokens, task.reader().max_tokens());
  const size_t tokens = extent.text_bytes + count * Task::kSpecialTokens;
  const size_t positions = std::min<size_t>(std::max(tokens, count * length), limits.batch_tokens);
  const size_t rows = (positions + length - 1) / length;
  ABSL_ASSIGN_OR_RETURN(const Plan::Footprint batch,
                        TextBatcher(*job.response.model, task.kind(), limits)
                            .Measure(rows, length, engine.threads_per_request()));
  const size_t waiting = std::min<size_t>(tokens, kBatchesAhead * limits.batch_tokens + length);
  const size_t outputs = task.kind().per_token ? waiting * batch.outputs / (rows * length)
                                               : std::min(count, waiting) * batch.outputs / rows;
  return bytes + batch.peak + outputs + waiting * kBytesPerWaitingToken;
}

absl::StatusOr<Engine::TaskWork> PlanTask(const Engine& engine, const Repository& repository,
                                          Job& job, size_t received_bytes) {
  Task& task = *job.task;
  const Limits& limits = engine.limits();
  const int count = task.texts().size();
  if (count > limits.request_texts) {
    return Refusal("request_texts",
                   absl::ResourceExhaustedError(absl::StrCat("the request has ", count,
                                                             " texts, but --max-request-texts is ",
                                                             limits.request_texts)));
  }
  ABSL_ASSIGN_OR_RETURN(job.response.model, FindTextModel(repository, task.model_name(),
                                                          job.request.version, task.kind().task));
  job.request.model = job.response.model->name;
  ABSL_ASSIGN_OR_RETURN(const Task::Extent extent,
                        task.Begin(*job.response.model, limits.output_bytes));
  // A prompt, a query or a question is tokenized again with each text.
  if (extent.text_bytes > limits.request_bytes) {
    return Refusal(
        "request_bytes",
        absl::ResourceExhaustedError(absl::StrCat(
            "with the prompt or the query counted for each, the texts have ", extent.text_bytes,
            " bytes, but --max-request-bytes is ", limits.request_bytes)));
  }
  ABSL_ASSIGN_OR_RETURN(const size_t scratch, ScratchOf(job, extent, engine));
  return Engine::TaskWork{.run = RunTexts,
                          .kind = task.kind().task,
                          .tokens = task.kind().outputs.empty() ? 0 : extent.tokens,
                          .held_bytes = received_bytes + extent.reply_bytes,
                          .scratch_bytes = scratch};
}

}  // namespace

void SubmitTask(Engine& engine, const Repository& repository, Job& job, Task& task,
                size_t received_bytes, absl::AnyInvocable<void() &&> done) {
  job.task = &task;
  job.request.id = task.options().id();
  job.request.model = task.model_name();
  if (task.options().has_version()) job.request.version = task.options().version();
  engine.Submit(job, PlanTask(engine, repository, job, received_bytes), std::move(done));
}

}  // namespace kiln
