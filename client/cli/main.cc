// The kiln command.

#include "client/cli/commands/commands.h"

int main(int argc, char** argv) {
  // In the order of `kiln --help`.
  const auto commands = {
      kiln::AddOpCommand,      kiln::AddInferCommand,    kiln::AddEmbedCommand,
      kiln::AddRerankCommand,  kiln::AddClassifyCommand, kiln::AddTagCommand,
      kiln::AddAnswerCommand,  kiln::AddTokenizeCommand, kiln::AddBenchCommand,
      kiln::AddHealthCommand,  kiln::AddModelsCommand,   kiln::AddLoadCommand,
      kiln::AddUnloadCommand,  kiln::AddUploadCommand,   kiln::AddExportCommand,
      kiln::AddTrainCommand,   kiln::AddPullCommand,     kiln::AddInitCommand,
      kiln::AddInspectCommand, kiln::AddConvertCommand,  kiln::AddQuantizeBatchNormCommand,
  };
  return kiln::RunCommandLine(argc, argv, KILN_VERSION, commands);
}
