#include "core/passes/passes.h"

#include "core/passes/raising/rules.h"

namespace kiln {

size_t RaisePrimitives(Graph& graph, const OpLimits& limits, size_t max_bytes, Context& context) {
  const auto tidy = [&] {
    SimplifySizes(graph);
    CancelTransposes(graph);
    RemoveIdleNodes(graph);
    MergeCommonNodes(graph);
  };
  tidy();
  const size_t folded = FoldConstants(graph, limits, max_bytes, context);
  MergeCommonNodes(graph);
  for (const auto rule :
       {RaiseActivation, RaiseNorm, RaiseAttention, RaiseLinear, RaisePositions}) {
    Rewriter::Run(graph, limits, rule);
  }
  tidy();
  AbsorbNormWeights(graph);
  return folded;
}

void RunPasses(Graph& graph, bool padding_may_be_unread) {
  RemoveDeadNodes(graph);
  PutChannelsLast(graph);
  CancelTransposes(graph);
  RemoveDeadNodes(graph);
  FoldAffines(graph);
  MergeGates(graph);
  SelectPositionsEarly(graph);
  MergeProjections(graph);
  FuseResiduals(graph);
  FuseActivations(graph);
  CropToPools(graph);
  (padding_may_be_unread ? SkipUnreadPadding : SkipPadding)(graph);
  FuseMaxima(graph);
  BindConstants(graph);
}

}  // namespace kiln
