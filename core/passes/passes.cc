#include "core/passes/passes.h"

namespace kiln {

void RunPasses(Graph& graph) {
  RemoveDeadNodes(graph);
  PutChannelsLast(graph);
  CancelTransposes(graph);
  RemoveDeadNodes(graph);
  // A bias may come before a batch norm, and a scale after it.
  FoldConstants(graph);
  FoldBatchNorms(graph);
  FoldConstants(graph);
  MergeProjections(graph);
  FuseResiduals(graph);
  FuseActivations(graph);
  SkipPadding(graph);
}

}  // namespace kiln
