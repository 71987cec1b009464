// What the commands that take texts or images share: they read them, send them in pieces, and print
// as they go.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cli/commands/task_flags.h"
#include "client/cli/terminal/task_input.h"
#include "kiln/client.h"

namespace kiln {

// What the inputs of a command that also takes images are: as its flags say, or else as the model
// does. `text_task` and `image_task` are what the command would ask of the model.
absl::StatusOr<InputKind> ChooseInputKind(const Client& client, const TaskArguments& arguments,
                                          v1::TextModel::Task text_task,
                                          v1::ImageModel::Task image_task);

// The inputs of one call, and what keeps that call on the version that answered the first.
struct TaskPiece : InputPiece {
  std::string model;
  CallOptions options;
};

// Not thread-safe.
class TaskJob {
 public:
  struct Form {
    // What the progress line says, such as "embedding".
    const char* stage;
    // The JSON's list of results. Null if it has none.
    const char* list = "results";
    bool has_query = false;
    InputKind kind = InputKind::kTexts;
  };

  // `arguments` must outlive it.
  TaskJob(const TaskArguments& arguments, const Form& form);

  // Calls `send` with each piece in turn, and at least once.
  absl::Status Run(absl::FunctionRef<absl::StatusOr<v1::TextReport>(const TaskPiece&)> send);

  // Adds a line of output or, with --json, an item of the list.
  void Add(std::string_view result);

  // After Run(), prints the rest, and then the warnings. `members` are more of the JSON, each with
  // its comma.
  absl::Status Finish(std::string_view members = "");

 private:
  absl::Status Read(int most, TaskPiece& piece);
  // What the user calls the input at this position of the piece: its file, or such as "line 3".
  std::string NameOf(const TaskPiece& piece, int64_t position) const;
  absl::Status Explain(const absl::Status& failure, const TaskPiece& piece) const;
  void Note(const v1::TextReport& report, const TaskPiece& piece);
  // Prints whole lines only, so that erasing the progress line takes none of the output with it.
  absl::Status Flush();
  std::string CutWarning() const;

  const TaskArguments& arguments_;
  const Form form_;
  std::optional<TaskInput> input_;

  std::string unprinted_;
  int64_t results_ = 0;
  std::string model_;
  int64_t version_ = 0;
  int64_t tokens_ = 0;
  std::vector<int64_t> truncated_;
  std::vector<std::string> warnings_;
};

}  // namespace kiln
