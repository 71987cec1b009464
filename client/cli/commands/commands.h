// The commands of kiln. Each prints results on standard output and, only if it succeeds, warnings
// on standard error.
//
// This header does not include CLI11, which is slow to compile and so stays within this folder.

#pragma once

#include <initializer_list>
#include <string_view>

namespace kiln {

struct CommandLine;

// Each adds its command, with its flags and its help.
void AddAnswerCommand(CommandLine& line);
void AddBenchCommand(CommandLine& line);
void AddClassifyCommand(CommandLine& line);
void AddConvertCommand(CommandLine& line);
void AddEmbedCommand(CommandLine& line);
void AddExportCommand(CommandLine& line);
void AddHealthCommand(CommandLine& line);
void AddInferCommand(CommandLine& line);
void AddInitCommand(CommandLine& line);
void AddInspectCommand(CommandLine& line);
void AddLoadCommand(CommandLine& line);
void AddModelsCommand(CommandLine& line);
void AddOpCommand(CommandLine& line);
void AddPullCommand(CommandLine& line);
void AddQuantizeBatchNormCommand(CommandLine& line);
void AddRerankCommand(CommandLine& line);
void AddTagCommand(CommandLine& line);
void AddTokenizeCommand(CommandLine& line);
void AddTrainCommand(CommandLine& line);
void AddUnloadCommand(CommandLine& line);
void AddUploadCommand(CommandLine& line);

// Runs the one of `commands` that the arguments choose. Returns the exit status: 0, 1 if the
// command failed, or 2 if the arguments were not understood.
int RunCommandLine(int argc, char** argv, std::string_view version,
                   std::initializer_list<void (*)(CommandLine&)> commands);

}  // namespace kiln
