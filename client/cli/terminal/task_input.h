// The texts or the images that a command is given: as its arguments, or a line for each.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/terminal/line_reader.h"

namespace kiln {

// What the arguments or the lines are.
enum class InputKind {
  // Texts, with a warning if one seems to name a file.
  kTexts,
  // Texts, since the user said so.
  kStatedTexts,
  // The names of image files.
  kImages,
  // Images if they end as an image's name does, and texts if they cannot name a file. Anything
  // else is an error, and so is a mixture.
  kTextsOrImages,
};

// Consecutive inputs.
struct InputPiece {
  // The position of words[0] in the whole input.
  int64_t first = 0;
  // The texts, or the names of the images.
  std::vector<std::string> words;
  bool has_images = false;
  // The content of each image's file.
  std::vector<std::string> images;
};

// Not thread-safe.
class TaskInput {
 public:
  // Without `words`, or with only "-", it reads the lines of `file` or else of standard input.
  // Arguments are all checked here, so that a missing file fails before any work is done.
  static absl::StatusOr<TaskInput> Open(std::vector<std::string> words,
                                        const std::optional<std::string>& file, InputKind kind);

  // Replaces `piece` with up to `most` of the next inputs, or with none at the end.
  absl::Status Read(int most, InputPiece& piece);

  // Such as "line 3" or "text 3".
  std::string NameOf(int64_t position) const;

  // The number of inputs that have been read, and of all of them if that is known.
  int64_t count() const { return count_; }
  std::optional<int64_t> total() const;

  // Whether someone types the inputs.
  bool IsTerminal() const { return lines_ != nullptr && lines_->IsTerminal(); }

  // About all that has been read.
  std::vector<std::string> Warnings() const;

 private:
  TaskInput(std::vector<std::string> words, InputKind kind)
      : words_(std::move(words)), kind_(kind), has_images_(kind == InputKind::kImages) {}

  // Call it for each input in order, since the first may decide `has_images_`.
  absl::Status Check(const std::string& word, int64_t position);
  absl::Status CheckTextOrImage(const std::string& word, int64_t position);
  void NoteFileName(const std::string& text, int64_t position);

  // The inputs come from the first if it is set, and otherwise from the second.
  std::unique_ptr<LineReader> lines_;
  std::vector<std::string> words_;
  InputKind kind_;
  bool has_images_;

  int64_t count_ = 0;
  int64_t blank_lines_ = 0;
  // About the first text that seems to name a file.
  std::string file_warning_;
};

}  // namespace kiln
