// What the commands that take text share: they read it, send it in pieces, and print as they go.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cli/commands/command_line.h"
#include "client/cli/terminal/line_reader.h"
#include "kiln/client.h"

namespace kiln {

struct TextArguments {
  std::string model;
  // The query, if the command has one, and then the texts.
  std::vector<std::string> words;
  std::optional<std::string> file;
  std::optional<int64_t> version;
  TextSettings settings;
  bool json = false;
};

// `query` names the argument between the model and the texts, if there is one.
void AddTextFlags(CommandLine& line, CLI::App& command, TextArguments& arguments,
                  const char* query = nullptr);

// The texts of one call, and what keeps that call on the version that answered the first.
struct TextPiece {
  std::string model;
  std::vector<std::string> texts;
  // The position of texts[0] in the whole input.
  int64_t first = 0;
  CallOptions options;
};

// Not thread-safe.
class TextJob {
 public:
  struct Form {
    // What the progress line says, such as "embedding".
    const char* stage;
    // The JSON's list of results. Null if it has none.
    const char* list = "results";
    bool has_query = false;
  };

  // `arguments` must outlive it.
  TextJob(const TextArguments& arguments, const Form& form);

  // Calls `send` with each piece in turn, and at least once.
  absl::Status Run(absl::FunctionRef<absl::StatusOr<v1::TextReport>(const TextPiece&)> send);

  // Adds a line of output or, with --json, an item of the list.
  void Add(std::string_view result);

  // Prints the rest, and then the warnings. `members` are more of the JSON, each with its comma.
  absl::Status Finish(std::string_view members = "");

 private:
  absl::Status OpenInput();
  // Replaces the piece's texts with the next ones, or with none at the end of the input.
  absl::Status ReadPiece(int most, TextPiece& piece);
  // Such as "line 3".
  std::string NameOf(int64_t position) const;
  absl::Status Explain(const absl::Status& failure, const TextPiece& piece) const;
  void Note(const v1::TextReport& report, const TextPiece& piece);
  // Prints whole lines only, so that erasing the progress line takes none of the output with it.
  absl::Status Flush();
  std::string CutWarning() const;

  const TextArguments& arguments_;
  const Form form_;
  // The texts come from the first if it is set, and otherwise from the second.
  std::unique_ptr<LineReader> lines_;
  std::vector<std::string> words_;

  std::string unprinted_;
  int64_t results_ = 0;
  int64_t texts_ = 0;
  int64_t blank_lines_ = 0;
  std::string model_;
  int64_t version_ = 0;
  int64_t tokens_ = 0;
  std::vector<int64_t> truncated_;
  std::vector<std::string> warnings_;
};

}  // namespace kiln
