#include "core/tasks/text/text_run.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/errors/invalid.h"
#include "core/ops/parallel.h"
#include "core/ops/team.h"
#include "core/tasks/text/text_batch.h"

namespace kiln {
namespace {

// Tokenizing a byte takes about as long as this many multiply-adds.
constexpr double kWorkPerTextByte = 1e4;

TextTask& TextTaskOf(const Job& job) { return static_cast<TextTask&>(*job.task); }

// The jobs have one model and one kind of task.
class TextRun {
 public:
  TextRun(std::span<Job* const> jobs, const Limits& limits, Context& context)
      : jobs_(jobs),
        kind_(TextTaskOf(*jobs.front()).kind()),
        limits_(limits),
        most_ahead_(TextTask::kBatchesAhead * limits.batch_tokens),
        context_(context) {}

  absl::Status Run() {
    std::vector<v1::TextReport> reports(jobs_.size());
    for (size_t i = 0; i < jobs_.size(); ++i) {
      Job& job = *jobs_[i];
      const TextTask& task = TextTaskOf(job);
      for (int index = 0; index < task.count() && job.response.status.ok();) {
        ABSL_ASSIGN_OR_RETURN(std::vector<Split> splits, SplitSome(task, index));
        for (Split& split : splits) {
          job.response.status =
              task.AboutItem(index, Add(job, index, std::move(split), reports[i]));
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

  // Splits the texts from `first` on that are sure to fit before the next Flush(), and at least
  // one. Which those are does not depend on the threads, so neither do the batches.
  absl::StatusOr<std::vector<Split>> SplitSome(const TextTask& task, int first) {
    const TextTask::Extent& extent = task.extent();
    const int64_t left = task.count() - first;
    const int64_t fitting =
        (most_ahead_ - ahead_) / std::max<int64_t>(extent.longest_tokens, task.least_row_tokens());
    std::vector<Split> splits(std::clamp<int64_t>(fitting, 1, left));
    const double work = kWorkPerTextByte * extent.text_bytes * splits.size() / task.count();
    const Reinforcement reinforcement(context_, task.tokenizing_bytes());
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
    const TextTask& task = TextTaskOf(job);
    for (const TextRow& row : rows) {
      if (row.tokens.ids.empty() && !kind_.outputs.empty()) return Invalid("it has no tokens");
      ahead_ += std::max<int64_t>(row.tokens.size(), task.least_row_tokens());
      report.set_tokens(report.tokens() + row.tokens.size());
      if (row.tokens.cut) report.add_truncated(task.PositionOf(index));
    }
    texts_.push_back({job, index, std::move(rows)});
    return absl::OkStatus();
  }

  absl::Status RunRows() {
    std::vector<TextBatcher::Entry> entries;
    for (Text& text : texts_) {
      if (!text.job.response.status.ok()) continue;
      for (TextRow& row : text.rows) {
        entries.push_back({&row, &text.status, &text.job.response.warnings});
      }
    }
    size_t reserved = 0;
    for (const Job* job : jobs_) reserved += TextTaskOf(*job).batch_bytes();
    const Job& first = *jobs_.front();
    context_.padding_unread = true;
    return TextBatcher(*first.graph, *first.response.model->tokenizer, kind_, limits_)
        .Run(std::move(entries), reserved, context_);
  }

  // Runs the texts that have been added, and gives them back to their tasks.
  absl::Status Flush() {
    if (!kind_.outputs.empty()) {
      ABSL_RETURN_IF_ERROR(RunRows());
    }
    for (Text& text : std::exchange(texts_, {})) {
      absl::Status& status = text.job.response.status;
      if (!status.ok()) continue;
      ABSL_RETURN_IF_ERROR(context_.proceed());
      TextTask& task = TextTaskOf(text.job);
      if (text.status.ok()) text.status = task.Take(text.index, text.rows);
      status = task.AboutItem(text.index, text.status);
    }
    ahead_ = 0;
    return absl::OkStatus();
  }

  static void End(Job& job, v1::TextReport report) {
    Response& response = job.response;
    if (!response.status.ok()) return;
    TextTask& task = TextTaskOf(job);
    response.counts.texts = task.count();
    response.counts.tokens = report.tokens();
    response.counts.truncated = report.truncated_size();
    task.End(std::move(report), response);
  }

  const std::span<Job* const> jobs_;
  const TextTask::Kind& kind_;
  const Limits& limits_;
  const int64_t most_ahead_;
  Context& context_;
  std::deque<Text> texts_;
  // The tokens in `texts_`.
  int64_t ahead_ = 0;
};

}  // namespace

absl::Status RunTexts(std::span<Job* const> jobs, const Limits& limits, Context& context) {
  return TextRun(jobs, limits, context).Run();
}

}  // namespace kiln
