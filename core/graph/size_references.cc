#include "core/graph/size_references.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/ops/registry.h"

namespace kiln {

std::vector<std::string> SizeExpressionsOf(const v1::Op& op) {
  std::vector<std::string> texts;
  if (DefinitionOf(op).axes.size_expression == nullptr) return texts;
  v1::Op copy = op;
  RewriteSizeExpressions(copy, [&](std::string_view text) { return texts.emplace_back(text); });
  return texts;
}

void RewriteSizeExpressions(v1::Op& op, absl::FunctionRef<std::string(std::string_view)> rewrite) {
  using google::protobuf::FieldDescriptor;
  if (DefinitionOf(op).axes.size_expression == nullptr) return;
  google::protobuf::Message* attributes = MutableAttributesOf(op);
  const google::protobuf::Reflection& access = *attributes->GetReflection();
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(*attributes, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->type() != FieldDescriptor::TYPE_STRING) continue;
    if (!field->is_repeated()) {
      access.SetString(attributes, field, rewrite(access.GetString(*attributes, field)));
      continue;
    }
    for (int i = 0; i < access.FieldSize(*attributes, field); ++i) {
      access.SetRepeatedString(attributes, field, i,
                               rewrite(access.GetRepeatedString(*attributes, field, i)));
    }
  }
}

absl::StatusOr<ValueAxis> FindReferredAxis(const Graph& graph, const Node& node,
                                           const SizeReference& reference) {
  const int* value = node.inputs.Find(reference.name);
  if (value == nullptr) return Invalid("it has no input ", Quoted(reference.name));
  const Value& input = graph.values[*value];
  if (*reference.axis < -input.rank() || *reference.axis >= input.rank()) {
    return Invalid(reference.name, " ", FormatShape(input.spec().shape), " has no axis ",
                   *reference.axis);
  }
  return ValueAxis{*value, AxisAt(*reference.axis, input.rank())};
}

absl::Status RewireSizes(
    const Graph& graph, Node& node,
    absl::FunctionRef<absl::StatusOr<ValueAxis>(const SizeReference&)> resolve) {
  if (SizeExpressionsOf(node.op).empty()) return absl::OkStatus();
  // By size port.
  std::vector<int> values;
  const auto spell = [&](ValueAxis source) -> absl::StatusOr<std::string> {
    const int64_t size = graph.values[source.value].sizes[source.axis];
    if (size >= 0) return absl::StrCat(size);
    const size_t port = std::ranges::find(values, source.value) - values.begin();
    if (port == std::size(kSizePorts)) {
      return Invalid("its size expressions may read at most ", port, " tensors");
    }
    if (port == values.size()) values.push_back(source.value);
    return absl::StrCat(kSizePorts[port], "[", source.axis, "]");
  };
  const auto rewrite = [&](std::string_view text) -> absl::StatusOr<std::string> {
    if (SizeLiteral(text)) return std::string(text);
    ABSL_ASSIGN_OR_RETURN(const SizeTerms terms, ParseSizeExpression(text));
    std::string result;
    auto copied = text.begin();
    for (const SizeTerm& term : terms) {
      if (!term.reference) continue;
      ABSL_ASSIGN_OR_RETURN(const ValueAxis source, resolve(*term.reference));
      ABSL_ASSIGN_OR_RETURN(const std::string spelled, spell(source));
      result.append(copied, term.reference->text.begin()).append(spelled);
      copied = term.reference->text.end();
    }
    result.append(copied, text.end());
    ABSL_RETURN_IF_ERROR(ParseSizeExpression(result).status());
    return result;
  };
  v1::Op op = node.op;
  absl::Status status;
  RewriteSizeExpressions(op, [&](std::string_view text) {
    const absl::StatusOr<std::string> result = rewrite(text);
    status.Update(result.status());
    return result.value_or("");
  });
  if (!status.ok()) return About(OpName(op), status);
  Wires inputs;
  for (const auto& [port, value] : node.inputs) {
    if (!IsSizePort(port)) inputs.Add(port, value);
  }
  for (size_t port = 0; port < values.size(); ++port) inputs.Add(kSizePorts[port], values[port]);
  node.op = std::move(op);
  node.inputs = std::move(inputs);
  return absl::OkStatus();
}

void MoveSizeReferences(const Graph& graph, Node& node,
                        absl::FunctionRef<ValueAxis(ValueAxis)> move) {
  RewireSizes(graph, node, [&](const SizeReference& reference) -> absl::StatusOr<ValueAxis> {
    ABSL_ASSIGN_OR_RETURN(const ValueAxis source, FindReferredAxis(graph, node, reference));
    return move(source);
  }).IgnoreError();
}

}  // namespace kiln
