#include "client/cli/commands/task_flags.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "client/cli/commands/flags.h"

namespace kiln {

void AddTaskFlags(CommandLine& line, CLI::App& command, TaskArguments& arguments,
                  const char* query) {
  AddModelName(command, arguments.model);
  line.words[&command] = &arguments.words;
  if (query != nullptr) {
    command.add_option(query)
        ->description(absl::StrCat("The ", query))
        ->type_name("TEXT")
        ->required();
  }
  CLI::Option* texts =
      command.add_option("texts", "The texts. Default, or -: the lines of standard input")
          ->type_name("TEXT")
          ->expected(1, -1);
  command.add_option("--file", arguments.file, "Read a text from each line of this UTF-8 file")
      ->type_name("FILE")
      ->excludes(texts);
  AddVersionFlag(command, arguments.version);
  AddJsonFlag(command, arguments.json);

  TextSettings& settings = arguments.settings;
  CLI::Option* named =
      command.add_option("--prompt-name", settings.prompt_name, "One of the model's prompts")
          ->type_name("NAME");
  CLI::Option* prompt =
      command.add_option("--prompt", settings.prompt, "A prefix, such as 'query: '")
          ->excludes(named);
  command
      .add_flag_callback(
          "--no-prompt", [&settings] { settings.prompt = ""; }, "Leave out the default prompt")
      ->excludes(named, prompt);
  command.add_flag("--truncate,!--no-truncate", settings.truncate,
                   "Cut a text that is past the limit, or fail. Default: cut, but not to tokenize");
  command
      .add_option_function<std::string>(
          "--cut-side",
          [&settings](const std::string& side) {
            settings.cut_side = side == "left" ? v1::TextModel::LEFT : v1::TextModel::RIGHT;
          },
          "The end that is cut. Default: the model's")
      ->check(CLI::IsMember({"left", "right"}));
  command.add_option("--max-tokens", settings.max_tokens, "A lower limit than the model's")
      ->type_name("N");
}

void AddImageFlags(CLI::App& command, TaskArguments& arguments) {
  command.get_option("texts")
      ->description("The texts, or the images' files. Default, or -: the lines of standard input")
      ->type_name("TEXT|FILE");
  command.get_option("--file")->description(
      "Read a text, or the name of an image, from each line of this UTF-8 file");
  CLI::Option* text = command.add_flag("--text", arguments.text, "The inputs are texts");
  command.add_flag("--image", arguments.image, "The inputs name JPEG or PNG files")->excludes(text);
}

CLI::Option* AddCountFlag(CLI::App& command, const char* name, std::optional<int32_t>& count,
                          const char* help) {
  return command.add_option(name, count, help)
      ->type_name("N")
      ->check(CLI::Range(1, std::numeric_limits<int32_t>::max()).description(""));
}

void AddScoreFlags(CLI::App& command, v1::Scores& scores) {
  CLI::Option* raw = command.add_flag_callback(
      "--raw-scores", [&scores] { scores = v1::RAW; }, "Give the logits as they are");
  command
      .add_flag_callback(
          "--probabilities", [&scores] { scores = v1::PROBABILITIES; },
          "Give scores from 0 to 1, even if the model's own library gives logits")
      ->excludes(raw);
}

}  // namespace kiln
