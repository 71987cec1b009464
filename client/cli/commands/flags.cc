#include "client/cli/commands/flags.h"

namespace kiln {

void AddModelName(CLI::App& command, std::string& model) {
  command.add_option("model", model, "The model's name")->required();
}

void AddJsonFlag(CLI::App& command, bool& json) {
  command.add_flag("--json", json, "Print one JSON object");
}

CLI::Option* AddVersionFlag(CLI::App& command, std::optional<int64_t>& version) {
  return command.add_option("--model-version", version, "The model's version. Default: the newest")
      ->type_name("N");
}

void AddTensorFlags(CLI::App& command, std::vector<std::string>& inputs,
                    std::vector<std::string>& outputs) {
  command.add_option("inputs", inputs, "The tensors")->type_name("NAME=VALUE");
  command
      .add_option("--outputs", outputs, "The outputs wanted. Default: all of the op or signature")
      ->type_name("NAME,...")
      ->delimiter(',')
      ->allow_extra_args(false);
}

void AddFileFlags(CLI::App& command, FileArguments& files) {
  command.add_option("IN", files.in, "The record to read")->type_name("")->required();
  command.add_option("OUT", files.out, "The file to write")->type_name("")->required();
  command.add_flag("--force", files.force, "Replace OUT if it exists");
}

void AddLimitFlags(CLI::App& command, RecordLimits& limits) {
  const auto add = [&](const char* flag, auto& value, const char* what) {
    return command.add_option(flag, value, what)->type_name("N")->group("Limits");
  };
  add("--max-record-tensors", limits.tensors, "Tensors in a record")
      ->capture_default_str()
      ->check(CLI::NonNegativeNumber.description(""));
  add("--max-record-nesting", limits.nesting, "Depth of its tree")
      ->capture_default_str()
      ->check(CLI::Range(1, 1000));  // Trees are walked by recursion.
  add("--max-model-bytes", limits.bytes, "Its size once unzipped")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""));
  add("--max-rank", limits.rank, "Rank of a tensor")
      ->capture_default_str()
      ->check(CLI::Range(0, 64));
}

}  // namespace kiln
