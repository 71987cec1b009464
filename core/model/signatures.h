// The parts of a manifest's graph that run alone, and the choice of one for a request.

#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/builder.h"
#include "core/graph/manifest.h"
#include "core/model/compiled_graph.h"
#include "core/record/record.h"

namespace kiln {

// A CompiledGraph for each signature of a manifest, in order. The last has all the inputs and all
// the outputs. They share their packed weights, and keep no part of the record.
//
// Its const methods are thread-safe. Moving it does not move the graphs.
class Signatures {
 public:
  // `record` is null if the manifest names none. Warnings are added to `context`.
  static absl::StatusOr<Signatures> Compile(v1::Manifest manifest, const Record* record,
                                            const LoadOptions& options, Context& context,
                                            const ManifestLines& lines = {});

  // Empty unless Compile() made it.
  const std::vector<std::shared_ptr<const CompiledGraph>>& all() const { return graphs_; }

  // The first that has all these outputs, which is the one that a task runs. Null if there is none.
  const CompiledGraph* With(std::span<const std::string> outputs) const;

  // The first that has all these outputs and takes all these inputs. MakePlan() checks the request
  // against it; this fails only where that would not tell the caller of the other signatures.
  // all() must not be empty.
  absl::StatusOr<const CompiledGraph*> Choose(std::span<const std::string_view> inputs,
                                              std::span<const std::string> outputs) const;

  // Removes `text` from the manifest.
  void DropText();

 private:
  std::shared_ptr<CompiledGraph::Shared> shared_;
  std::vector<std::shared_ptr<const CompiledGraph>> graphs_;
};

}  // namespace kiln
