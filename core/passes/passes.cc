#include "core/passes/passes.h"

namespace kiln {

void RunPasses(Network& network) {
  RemoveDeadNodes(network);
  PutChannelsLast(network);
  CancelTransposes(network);
  RemoveDeadNodes(network);
  // A bias may come before a batch norm, and a scale after it.
  FoldConstants(network);
  FoldBatchNorms(network);
  FoldConstants(network);
  MergeProjections(network);
  FuseResiduals(network);
  FuseActivations(network);
  SkipPadding(network);
}

}  // namespace kiln
