#include "core/passes/passes.h"

namespace kiln {

void RunPasses(Graph& graph) {
  RemoveDeadNodes(graph);
  PutChannelsLast(graph);
  CancelTransposes(graph);
  RemoveDeadNodes(graph);
  FoldAffines(graph);
  MergeProjections(graph);
  FuseResiduals(graph);
  FuseActivations(graph);
  SkipPadding(graph);
}

}  // namespace kiln
