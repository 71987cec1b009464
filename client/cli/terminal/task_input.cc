#include "client/cli/terminal/task_input.h"

#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/terminal/image_files.h"
#include "client/cli/terminal/paths.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

// A piece ends with the input that takes it past this.
constexpr size_t kPieceTextBytes = 1 << 20;
constexpr size_t kPieceImageBytes = 32 << 20;

}  // namespace

absl::StatusOr<TaskInput> TaskInput::Open(std::vector<std::string> words,
                                          const std::optional<std::string>& file, InputKind kind) {
  if (words.empty() && !file && isatty(STDIN_FILENO) != 0) {
    return absl::InvalidArgumentError(
        kind == InputKind::kImages
            ? "there are no images; name their files, or list them in --file or on a pipe"
            : "there are no texts; give them, or --file, or pipe them in");
  }
  if (words.size() == 1 && words.front() == "-") words.clear();
  TaskInput input(std::move(words), kind);
  if (input.words_.empty()) {
    ABSL_ASSIGN_OR_RETURN(input.lines_, LineReader::Open(file.value_or("-")));
  }
  for (int64_t i = 0; i < std::ssize(input.words_); ++i) {
    ABSL_RETURN_IF_ERROR(input.Check(input.words_[i], i));
  }
  return input;
}

absl::Status TaskInput::Check(const std::string& word, int64_t position) {
  if (kind_ == InputKind::kTextsOrImages) return CheckTextOrImage(word, position);
  if (kind_ == InputKind::kTexts && file_warning_.empty()) NoteFileName(word, position);
  if (kind_ != InputKind::kImages) return absl::OkStatus();
  if (word.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(NameOf(position), " is empty, where the name of an image's file should be"));
  }
  absl::Status status = CheckImageFile(word);
  if (!absl::IsNotFound(status) || HasImageEnding(word)) return status;
  return About("expected an image's file, and not a text", status);
}

absl::Status TaskInput::CheckTextOrImage(const std::string& word, int64_t position) {
  const bool is_image = HasImageEnding(word);
  if (!is_image && MayNameFile(word)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(word), " may be a text or name an image; pass --text or --image"));
  }
  if (const absl::Status status = is_image ? CheckImageFile(word) : absl::OkStatus();
      !status.ok()) {
    return {status.code(), absl::StrCat(status.message(), "; if it is a text, pass --text")};
  }
  if (position == 0) has_images_ = is_image;
  if (is_image == has_images_) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      Quoted(word),
      is_image ? " names an image, but follows texts" : " is a text, but follows images",
      "; run the command once for each kind, or pass --text or --image"));
}

void TaskInput::NoteFileName(const std::string& text, int64_t position) {
  const auto is_file = [&] {
    std::error_code ignored;
    return std::filesystem::is_regular_file(text, ignored);
  };
  if (HasImageEnding(text) && (!absl::StrContains(text, ' ') || is_file())) {
    file_warning_ = absl::StrCat(
        Quoted(text), " was taken as a text, since the model does not do this with images");
  } else if (lines_ == nullptr && position == 0 && is_file()) {
    file_warning_ =
        absl::StrCat(Quoted(text), " was taken as a text; --file reads the file of that name");
  }
}

absl::Status TaskInput::Read(int most, InputPiece& piece) {
  piece = {.first = count_};
  for (size_t bytes = 0; std::ssize(piece.words) < most; ++count_) {
    if (bytes >= (has_images_ ? kPieceImageBytes : kPieceTextBytes)) break;
    std::optional<std::string> word;
    if (lines_ == nullptr) {
      if (count_ < std::ssize(words_)) word = words_[count_];
    } else if (piece.words.empty() || lines_->IsReady()) {
      // A pipe's writer may be waiting for the results of what it has written.
      ABSL_ASSIGN_OR_RETURN(word, lines_->Next());
      if (!word) break;
      ABSL_RETURN_IF_ERROR(Check(*word, count_));
      if (absl::StripAsciiWhitespace(*word).empty()) ++blank_lines_;
    }
    if (!word) break;
    if (has_images_) {
      ABSL_ASSIGN_OR_RETURN(std::string content, ReadArgumentFile(*word));
      piece.images.push_back(std::move(content));
    }
    bytes += has_images_ ? piece.images.back().size() : word->size();
    piece.words.push_back(*std::move(word));
  }
  piece.has_images = has_images_;
  return absl::OkStatus();
}

std::string TaskInput::NameOf(int64_t position) const {
  return absl::StrCat(lines_ != nullptr ? "line " : has_images_ ? "image " : "text ", position + 1);
}

std::optional<int64_t> TaskInput::total() const {
  return lines_ == nullptr ? std::ssize(words_) : lines_->total();
}

std::vector<std::string> TaskInput::Warnings() const {
  std::vector<std::string> warnings;
  if (!file_warning_.empty()) warnings.push_back(file_warning_);
  if (count_ == 0) warnings.emplace_back("the input has no lines");
  if (blank_lines_ > 0) {
    warnings.push_back(absl::StrCat("each blank line counts as a text, and there ",
                                    blank_lines_ == 1 ? "was " : "were ", blank_lines_));
  }
  return warnings;
}

}  // namespace kiln
